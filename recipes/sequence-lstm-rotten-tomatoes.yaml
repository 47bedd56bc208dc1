description: LM-LSTM and SA-LSTM on Rotten Tomatoes with IMDb as raw text, beside the same model from scratch.
data:
  unlabeled: stanfordnlp/imdb@unsupervised
  train: cornell-movie-review-data/rotten_tomatoes@train
  validation: cornell-movie-review-data/rotten_tomatoes@validation
  test: cornell-movie-review-data/rotten_tomatoes@test
steps:
  vectors:
    command: pretrain
    model: word2vec
    text: [unlabeled, train]
    set: {hidden_size: 128, num_train_epochs: 6}
  language-model:
    command: pretrain
    model: lm-lstm
    text: [unlabeled, train]
    vectors: vectors
    set: {max_steps: 1800, freeze_embeddings: true}
  autoencoder:
    command: pretrain
    model: sa-lstm
    text: [unlabeled, train]
    vectors: vectors
    set: {max_steps: 1800, freeze_embeddings: true}
  from-lm: &classifier {command: train, model: language-model, train: train, validation: validation, test: test}
  from-sa: {<<: *classifier, model: autoencoder}
  scratch: {<<: *classifier, model: lm-lstm}
  # From scratch, the paper's ReLU layer gets in the way; this variant did best on the validation set.
  scratch-linear:
    <<: *classifier
    model: lm-lstm
    set: {classifier_hidden_size: 0, learning_rate: 0.003, num_train_epochs: 3}
