"""The tokenizer of LM-LSTM and SA-LSTM."""

from ...base.tokenization_base import WordTokenizer


class SequenceLstmTokenizer(WordTokenizer):
    """This tokenizer gives words and punctuation marks.

    It adds no marker: the autoencoder and the text stream place `</s>` themselves.
    """

    named_tokens = WordTokenizer.named_tokens | {"eos_token": "</s>"}
