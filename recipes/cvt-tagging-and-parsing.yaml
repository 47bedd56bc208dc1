description: UD English-EWT tagging and parsing in one model with WikiText-2 as raw text, beside the labels alone.
data:
  train: UD_English-EWT/en_ewt-ud-train.conllu
  validation: UD_English-EWT/en_ewt-ud-dev.conllu
  test: UD_English-EWT/en_ewt-ud-test.conllu
  unlabeled: Salesforce/wikitext:wikitext-2-v1@train
steps:
  supervised: &supervised
    command: train
    model: cvt
    task: tagging:upos,parsing
    train: train
    validation: validation
    test: test
    set: &settings {max_steps: 8000, unlabeled_batch_size: 8, labelled_dropout: 0.25}
  cross-view: {<<: *supervised, unlabeled: unlabeled, set: {<<: *settings, supervised_control: false}}
