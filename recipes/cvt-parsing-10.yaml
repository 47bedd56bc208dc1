description: UD English-EWT parsing with 10% labelled and the rest raw, beside the labels alone.
data:
  train: UD_English-EWT/en_ewt-ud-train.conllu
  validation: UD_English-EWT/en_ewt-ud-dev.conllu
  test: UD_English-EWT/en_ewt-ud-test.conllu
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: parsing
    train: train
    labels: 1254
    validation: validation
    test: test
    set: &settings {max_steps: 2500}
  cross-view: {<<: *supervised, unlabeled: train, set: {<<: *settings, supervised_control: false}}
