description: >-
  Not run here. Skip-gram with 300 dimensions, 15 negatives and subsampling. The paper reports 61% on the analogies after a
  billion words of news that was never released; the One Billion Word corpus stands in. Score with `evaluate` on
  questions-words.txt.
data:
  general: 1-billion-word/training-monolingual.tokenized.shuffled
steps:
  vectors: {command: pretrain, model: word2vec, size: paper, text: general}
