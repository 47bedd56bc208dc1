"""GloVe's tokenizer."""

from ...base.tokenization_base import WordTokenizer


class GloveTokenizer(WordTokenizer):
    """Words and punctuation marks."""
