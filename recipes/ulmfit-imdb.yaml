description: ULMFiT on IMDb with all 25,000 labels and the raw reviews, beside the same model from scratch.
data:
  unlabeled: stanfordnlp/imdb@unsupervised
  train: stanfordnlp/imdb@train
  test: stanfordnlp/imdb@test
steps:
  language-model:
    command: pretrain
    model: ulmfit
    text: [train, unlabeled]
    # Predicting the next word pulls the word vectors from sentiment towards syntax, so they are kept as they are.
    set: {max_steps: 3000, freeze_embeddings: true, tie_word_embeddings: false}
  pretrained:
    command: train
    model: language-model
    train: train
    test: test
    set:
      classifier_dropout: 0.1
      dropout_multiplier: 0.5
      learning_rate: 0.006
      num_train_epochs: 2
      discriminative_factor: 1.4
      epochs_per_stage: 0.05
  scratch:
    command: train
    model: ulmfit
    train: train
    test: test
    set: {classifier_dropout: 0.1, dropout_multiplier: 0.5, learning_rate: 0.006, num_train_epochs: 2}
