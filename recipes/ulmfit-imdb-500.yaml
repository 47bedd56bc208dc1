description: ULMFiT on IMDb with 500 labels and the raw reviews, beside the same model from scratch.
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
  pretrained: {command: train, model: language-model, train: train, labels: 500, test: test}
  scratch: {command: train, model: ulmfit, train: train, labels: 500, test: test}
