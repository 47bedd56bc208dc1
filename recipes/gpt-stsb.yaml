description: GPT-1 from its published weights on STS-B, reading each pair in both orders.
data:
  train: mteb/stsbenchmark-sts@train
  test: mteb/stsbenchmark-sts@test
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned:
    command: train
    model: converted
    size: paper
    task: similarity
    train: train
    test: test
    set:
      num_train_epochs: 3
      per_device_train_batch_size: 16
      warmup_steps: 0.1
      softmax_samples: 4096
      freeze_embeddings: true
