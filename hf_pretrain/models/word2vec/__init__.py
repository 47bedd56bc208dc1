"""Word2vec (Mikolov et al. 2013)."""
