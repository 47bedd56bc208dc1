description: GPT-1 from its published weights on SICK's entailment labels, in the SemEval-2014 split.
data:
  train: sick/train.jsonl
  validation: sick/validation.jsonl
  test: sick/test.jsonl
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned:
    command: train
    model: converted
    size: paper
    task: classification
    train: train
    validation: validation
    test: test
    seeds: [0, 1, 2]
