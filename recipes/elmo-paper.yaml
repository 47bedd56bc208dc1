description: >-
  Not run here. The biLM on the One Billion Word corpus, and a CoNLL-2003 tagger on it. The paper reports a perplexity of 39.7,
  and 92.22 F1 with a CRF layer that this tagger does not have.
data:
  general: 1-billion-word/training-monolingual.tokenized.shuffled
  general-test: 1-billion-word/heldout-monolingual.tokenized.shuffled
  train: conll2003/train.txt
  validation: conll2003/valid.txt
  test: conll2003/test.txt
steps:
  bilm: {command: pretrain, model: elmo, size: paper, text: general, test: general-test}
  entities:
    command: train
    model: bilm
    size: paper
    task: tagging
    train: train
    validation: validation
    test: test
    set: {task_hidden_size: 200}
