description: A small GPT from IMDb's raw reviews on Rotten Tomatoes, beside the same model from scratch.
data:
  unlabeled: stanfordnlp/imdb@unsupervised
  unlabeled-test: stanfordnlp/imdb@test[:500]
  train: cornell-movie-review-data/rotten_tomatoes@train
  validation: cornell-movie-review-data/rotten_tomatoes@validation
  test: cornell-movie-review-data/rotten_tomatoes@test
steps:
  language-model: {command: pretrain, model: gpt, text: unlabeled, test: unlabeled-test, set: {max_steps: 2000, vector_epochs: 0}}
  pretrained: &classifier {command: train, model: language-model, train: train, validation: validation, test: test}
  scratch: {<<: *classifier, model: gpt}
