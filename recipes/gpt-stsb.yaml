description: distilgpt2 on STS-B, reading each pair in both orders.
data:
  train: mteb/stsbenchmark-sts@train
  validation: mteb/stsbenchmark-sts@validation
  test: mteb/stsbenchmark-sts@test
steps:
  converted: {command: convert, paths: distilbert/distilgpt2}
  tuned:
    command: train
    model: converted
    task: similarity
    train: train
    validation: validation
    test: test
    set: {num_train_epochs: 2, freeze_embeddings: true, learning_rate: 0.00015}
