description: Multi30k English-German with its unlabelled captions as raw text, beside the labels alone.
data:
  train: multi30k/train.en,multi30k/train.de
  validation: multi30k/validation.en,multi30k/validation.de
  test: multi30k/test.en,multi30k/test.de
  unlabeled: multi30k/unlabeled.en
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: translation
    train: train
    validation: validation
    test: test
    set: &settings {max_steps: 3000, unlabeled_batch_size: 16}
  cross-view: {<<: *supervised, unlabeled: unlabeled, set: {<<: *settings, supervised_control: false}}
