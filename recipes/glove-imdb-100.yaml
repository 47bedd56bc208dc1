description: GloVe on IMDb with 100 labels and the raw reviews, beside the same model from scratch.
data:
  unlabeled: stanfordnlp/imdb@unsupervised
  train: stanfordnlp/imdb@train
  test: stanfordnlp/imdb@test
steps:
  vectors: {command: pretrain, model: glove, text: [train, unlabeled]}
  pretrained: &classifier {command: train, model: vectors, train: train, labels: 100, test: test, seeds: [0, 1, 2]}
  scratch: {<<: *classifier, model: glove}
