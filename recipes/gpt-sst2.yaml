description: GPT-1 from its published weights on SST-2's whole sentences.
data:
  train: SetFit/sst2@train
  test: SetFit/sst2@test
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned:
    command: train
    model: converted
    size: paper
    task: classification
    train: train
    test: test
    set:
      num_train_epochs: 2
      per_device_train_batch_size: 16
      warmup_steps: 0.1
      softmax_samples: 4096
      freeze_embeddings: true
