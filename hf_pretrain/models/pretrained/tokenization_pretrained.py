"""A Hub encoder's tokenizer, made into a tagger's."""

from typing import Self

from tokenizers import Tokenizer
from transformers import TokenizersBackend

from ...base.tokenization_base import TextTokenizer


class PretrainedTaggerTokenizer(TextTokenizer):
    """This tokenizer gives the encoder's own ids, with `word_features` and without a limit on length."""

    @classmethod
    def from_tokenizer(cls, tokenizer: TokenizersBackend) -> Self:
        """Return a copy of an encoder's tokenizer that neither truncates nor pads."""
        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_truncation()
        backend.no_padding()
        settings = tokenizer.special_tokens_map | {"add_prefix_space": getattr(tokenizer, "add_prefix_space", False)}
        return cls(tokenizer_object=backend, split_special_tokens=True, **settings)
