description: >-
  Not run here. GPT-1 on BooksCorpus, then SST-2. The paper reports a perplexity of 18.4, and 91.3% on GLUE's hidden test set;
  this scores on its validation set.
data:
  general: bookscorpus/*.txt
  train: stanfordnlp/sst2@train
  test: stanfordnlp/sst2@validation
steps:
  language-model: {command: pretrain, model: gpt, size: paper, text: general}
  classifier: {command: train, model: language-model, size: paper, train: train, test: test}
