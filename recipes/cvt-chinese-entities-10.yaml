description: Universal NER on Chinese-GSDSimp with 10% labelled and the rest raw, beside the labels alone and word vectors alone.
data:
  train: UNER_Chinese-GSDSIMP/zh_gsdsimp-ud-train.iob2
  validation: UNER_Chinese-GSDSIMP/zh_gsdsimp-ud-dev.iob2
  test: UNER_Chinese-GSDSIMP/zh_gsdsimp-ud-test.iob2
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: tagging
    train: train
    labels: 400
    validation: validation
    test: test
    seeds: [0, 1, 2]
    set: {max_steps: 1000}
  cross-view: {<<: *supervised, unlabeled: train, set: {max_steps: 1000, supervised_control: false}}
  vectors-only:
    <<: *supervised
    unlabeled: train
    set: {max_steps: 1000, supervised_control: false, cross_view_delay: 0.9999}
