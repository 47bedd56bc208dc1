description: >-
  Not run here. ULMFiT's three stages from WikiText-103 to IMDb. The paper reports 5.30% error for this forward model, and 4.6%
  together with a backward one.
data:
  general: Salesforce/wikitext:wikitext-103-v1@train
  unlabeled: stanfordnlp/imdb@unsupervised
  train: stanfordnlp/imdb@train
  test: stanfordnlp/imdb@test
steps:
  general-model: {command: pretrain, model: ulmfit, size: paper, text: general}
  tuned-model: {command: pretrain, model: general-model, size: paper, text: [train, unlabeled]}
  classifier: {command: train, model: tuned-model, size: paper, train: train, test: test}
