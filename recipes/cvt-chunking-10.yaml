description: CoNLL-2000 chunking with the first 10% labelled and the rest raw, beside self-training and neither.
data:
  train: conll2000/train.txt
  test: conll2000/test.txt
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: tagging
    train: train
    labels: 894
    test: test
    set: {max_steps: 3000, take_first: true}
  cross-view: {<<: *supervised, unlabeled: train, set: {max_steps: 3000, take_first: true, supervised_control: false}}
  self-training:
    <<: *supervised
    unlabeled: train
    self_train: true
    set: {max_steps: 1500, take_first: true, self_training_share: 0.5}
