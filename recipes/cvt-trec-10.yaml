description: TREC-6 with 10% labelled and the rest raw, beside the labels alone.
data:
  train: {source: SetFit/TREC-QC@train, label_column: label_coarse_text}
  test: SetFit/TREC-QC@test
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: classification
    train: train
    labels: 545
    test: test
    set: &settings {max_steps: 1000}
  cross-view: {<<: *supervised, unlabeled: train, set: {<<: *settings, supervised_control: false}}
