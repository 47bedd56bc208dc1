description: GPT-1 from its published weights on COPA, trained on its 500 development questions.
data:
  train: copa/train.jsonl
  test: copa/test.jsonl
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned:
    command: train
    model: converted
    size: paper
    task: multiple-choice
    train: train
    test: test
    seeds: [0, 1, 2]
