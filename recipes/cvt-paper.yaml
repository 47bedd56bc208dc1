description: >-
  Not run here. CoNLL-2000 chunking with the One Billion Word corpus as raw text. The authors report 96.6 F1, starting from
  300-dimensional GloVe vectors, for which the first step's stand in. To use GloVe, `convert` it and name that folder instead.
data:
  general: 1-billion-word/training-monolingual.tokenized.shuffled
  train: conll2000/train.txt
  test: conll2000/test.txt
steps:
  vectors: {command: pretrain, model: word2vec, size: paper, text: general, set: {phrases: []}}
  chunker: {command: train, model: cvt, size: paper, task: tagging, vectors: vectors, train: train, unlabeled: general, test: test}
