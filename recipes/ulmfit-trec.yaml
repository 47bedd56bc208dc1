description: ULMFiT's three stages from WikiText-2 to TREC-6, beside the same model from scratch, and an ablation.
data:
  general: Salesforce/wikitext:wikitext-2-v1@train
  general-test: Salesforce/wikitext:wikitext-2-v1@test
  train: {source: SetFit/TREC-QC@train, label_column: label_coarse_text}
  test: SetFit/TREC-QC@test
steps:
  general-model:
    command: pretrain
    model: ulmfit
    text: general
    test: general-test
    set: {num_train_epochs: 2.5, vector_epochs: 10, max_vocab_size: 20000}
  tuned-model:
    command: pretrain
    model: general-model
    text: train
    set: {num_train_epochs: 5, per_device_train_batch_size: 16}
  pretrained: &classifier {command: train, model: tuned-model, train: train, test: test, seeds: [0, 1, 2]}
  scratch: {<<: *classifier, model: ulmfit}
  # The ablation: each technique switched off in turn.
  one-rate: {<<: *classifier, set: {discriminative_factor: 1}}
  constant-rate: {<<: *classifier, set: {slanted_triangular: false, lr_scheduler_type: constant}}
  no-unfreezing: {<<: *classifier, set: {gradual_unfreezing: false}}
