description: distilgpt2 on COPA, trained on its 500 development questions.
data:
  train: copa/train.jsonl
  test: copa/test.jsonl
steps:
  converted: {command: convert, paths: distilbert/distilgpt2}
  tuned:
    command: train
    model: converted
    task: multiple-choice
    train: train
    test: test
    set: {num_train_epochs: 3, freeze_embeddings: true}
