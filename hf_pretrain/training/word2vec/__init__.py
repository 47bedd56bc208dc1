"""The fast word2vec trainer and its two engines."""
