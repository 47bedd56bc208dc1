description: distilgpt2 on SICK's entailment labels, in the SemEval-2014 split.
data:
  train: sick/train.jsonl
  validation: sick/validation.jsonl
  test: sick/test.jsonl
steps:
  converted: {command: convert, paths: distilbert/distilgpt2}
  tuned:
    command: train
    model: converted
    task: classification
    train: train
    validation: validation
    test: test
    set: {num_train_epochs: 3, freeze_embeddings: true}
