"""One way to call `tokenizers`, whose versions 0.23 and 1.x share little but the file format."""

import logging
from typing import Any

import tokenizers

_BYTE_VALUES = 256


class Backend:
    """A backend runs a tokenizer in the same way on versions 0.23 and 1.x of `tokenizers`.

    It does only what both can: version 1 gives no offsets and takes no lists of words.

    Args:
        tokenizer: A `tokenizers.Tokenizer` of either version, which neither truncates nor pads.
        special_tokens_as_text: Whether a special token's name in a text is split like any other word.
        max_length: The number of tokens at which `encode` cuts an input.
        truncation_side: The end at which it cuts.
    """

    def __init__(
        self,
        tokenizer: Any,
        special_tokens_as_text: bool = False,
        max_length: int | None = None,
        truncation_side: str = "right",
    ) -> None:
        self._is_version_1 = hasattr(tokenizer, "compile")
        self._max_length = max_length
        self._truncation_side = truncation_side
        self._options: dict[str, bool] = {}
        if self._is_version_1:
            tokenizer = tokenizer.compile()
            self._options["encode_special_tokens"] = special_tokens_as_text
        else:
            tokenizer.encode_special_tokens = special_tokens_as_text
            if max_length:
                tokenizer.enable_truncation(max_length, direction=truncation_side)
        self._tokenizer = tokenizer
        self.token_to_id = tokenizer.token_to_id

    def ids(self, text: str) -> list[int]:
        """Return the ids of a word or another part of a text, with no special tokens around them."""
        return self._tokenizer.encode(text, add_special_tokens=False, **self._options).ids

    def encode(self, texts: list[str]) -> tokenizers.Encoding:
        """Return the `ids` and `type_ids` of one text or of a pair, with the model's special tokens."""
        if not self._is_version_1:
            encoding = self._tokenizer.encode(*texts)
            if encoding.overflowing:
                warn_of_cut(len(encoding))
            return encoding
        text_or_pair = texts[0] if len(texts) == 1 else texts
        encoding = self._tokenizer.encode(text_or_pair, **self._options)
        if self._max_length and len(encoding) > self._max_length:
            warn_of_cut(self._max_length)
            truncation = tokenizers.Truncation(self._max_length, direction=self._truncation_side)
            encoding = self._tokenizer.encode(text_or_pair, truncation=truncation, **self._options)
        return encoding


class Normalizer:
    """A normalizer is a function that changes a text as its tokenizer does before splitting it.

    Version 1 of `tokenizers` runs a normalizer only inside a tokenizer. So it is put into one whose ids are the bytes
    of the normalized text.
    """

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(_BYTE_VALUES)}
        byte_tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
        byte_tokenizer.normalizer = tokenizer.normalizer
        self._byte_tokenizer = Backend(byte_tokenizer)

    def __call__(self, text: str) -> str:
        return bytes(self._byte_tokenizer.ids(text)).decode()


def warn_of_cut(length: int) -> None:
    logging.getLogger(__name__).warning("A text was cut to %d tokens to fit the model.", length)
