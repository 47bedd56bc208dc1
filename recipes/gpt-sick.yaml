description: GPT-1 from its published weights on SICK's entailment labels, with two of the paper's ablations.
data:
  train: sick/train.jsonl
  test: sick/test.jsonl
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned: &tuned
    command: train
    model: converted
    size: paper
    task: classification
    train: train
    test: test
    set: &settings
      num_train_epochs: 1
      per_device_train_batch_size: 16
      warmup_steps: 0.1
      softmax_samples: 4096
      freeze_embeddings: true
  no-auxiliary-loss: {<<: *tuned, set: {<<: *settings, lm_loss_weight: 0}}
  no-pre-training: {<<: *tuned, model: gpt, set: {<<: *settings, freeze_embeddings: false}}
