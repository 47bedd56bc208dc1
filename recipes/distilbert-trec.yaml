description: DistilBERT on TREC-6 for one epoch, with and without the three fine-tuning callbacks.
data:
  train: {source: SetFit/TREC-QC@train, label_column: label_coarse_text}
  test: SetFit/TREC-QC@test
steps:
  callbacks:
    command: train
    model: distilbert/distilbert-base-uncased
    train: train
    test: test
    set:
      mean_pooling: false
      num_train_epochs: 1
      learning_rate: 0.0003
      discriminative_factor: 1.4
      slanted_triangular: true
      gradual_unfreezing: true
      epochs_per_stage: 0.08
  plain:
    command: train
    model: distilbert/distilbert-base-uncased
    train: train
    test: test
    set: {mean_pooling: false, num_train_epochs: 1, learning_rate: 0.0001}
