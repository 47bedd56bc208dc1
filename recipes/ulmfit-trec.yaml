description: ULMFiT's three stages from WikiText-2 to TREC-6, beside the same model from scratch.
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
