description: CoNLL-2000 chunking with all labels and WikiText-2 as raw text, beside the labels alone.
data:
  train: conll2000/train.txt
  test: conll2000/test.txt
  unlabeled: Salesforce/wikitext:wikitext-2-v1@train
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: tagging
    train: train
    test: test
    set: &settings {max_steps: 4000}
  cross-view: {<<: *supervised, unlabeled: unlabeled, set: {<<: *settings, supervised_control: false}}
