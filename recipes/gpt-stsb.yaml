description: GPT-1 from its published weights on STS-B, reading each pair in both orders.
data:
  train: mteb/stsbenchmark-sts@train
  validation: mteb/stsbenchmark-sts@validation
  test: mteb/stsbenchmark-sts@test
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned:
    command: train
    model: converted
    size: paper
    task: similarity
    train: train
    validation: validation
    test: test
    seeds: [0, 1, 2]
