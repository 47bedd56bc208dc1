description: >-
  Not run here. 300 dimensions, a window of 10, 400,000 words and 100 passes. The paper reports 71.7% on the analogies
  after 6 billion tokens of Wikipedia and Gigaword; Wikipedia alone stands in. Score with `evaluate` on
  questions-words.txt.
data:
  general: wikimedia/wikipedia:20231101.en
steps:
  vectors: {command: pretrain, model: glove, size: paper, text: general}
