"""GloVe's tokenizer."""

from ...base.tokenization_base import WordTokenizer


class GloveTokenizer(WordTokenizer):
    """This tokenizer gives words and punctuation marks."""
