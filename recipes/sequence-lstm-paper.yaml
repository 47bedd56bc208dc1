description: Not run here. Dai & Le's two methods on IMDb. The paper reports 7.64% error for LM-LSTM and 7.24% for SA-LSTM.
data:
  unlabeled: stanfordnlp/imdb@unsupervised
  train: stanfordnlp/imdb@train
  test: stanfordnlp/imdb@test
steps:
  language-model: {command: pretrain, model: lm-lstm, size: paper, text: [train, unlabeled]}
  autoencoder: {command: pretrain, model: sa-lstm, size: paper, text: [train, unlabeled]}
  from-lm: &classifier {command: train, model: language-model, size: paper, train: train, test: test}
  from-sa: {<<: *classifier, model: autoencoder}
