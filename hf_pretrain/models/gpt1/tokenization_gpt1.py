"""GPT-1's tokenizer: byte-pair encoding, and the paper's formats for tasks."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tokenizers import Tokenizer, normalizers, pre_tokenizers, processors

from ...base.byte_pairs import byte_pair_backend
from ...base.tokenization_base import TextTokenizer, encodable, spelling_rules
from .configuration_gpt1 import TASK_TOKENS, Gpt1Config

_NAMED_TOKENS: dict[str, Any] = {"pad_token": "<pad>", "eos_token": "<eos>"}
# No token runs on from a visible character into a space.
_BETWEEN_CHUNKS = re.compile(r"(?<=[!-~])(?= )")


class Gpt1Tokenizer(TextTokenizer):
    """A pair of texts becomes `<start> a <delimiter> b <extract>`, and truncation cuts only the texts.

    A single text stays plain, for language modelling. The tokenizer from `for_task()`, which is the one saved with a
    classifier, makes it `<start> text <extract>`.
    """

    _awaits_merges = False

    @classmethod
    def from_words(cls, *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        """Reads bytes; `with_counts` then learns its merges. Chinese needs no splitting."""
        backend = byte_pair_backend({}, 0, list(_NAMED_TOKENS.values()))
        backend.normalizer = normalizers.Sequence([*spelling_rules(lowercase), *[normalizers.Lowercase()] * lowercase])
        tokenizer = cls.from_backend(backend, **_NAMED_TOKENS)
        tokenizer._awaits_merges = True
        return tokenizer

    @classmethod
    def from_backend(cls, backend: Tokenizer, frames_texts: bool = False, **settings: Any) -> Self:
        backend = Tokenizer.from_str(backend.to_str())
        backend.add_special_tokens(list(TASK_TOKENS))
        start, delimiter, extract = TASK_TOKENS
        template = processors.TemplateProcessing(
            single=[start, "$A", extract] if frames_texts else ["$A"],
            pair=[start, "$A", delimiter, "$B", extract],
            special_tokens=[(token, backend.token_to_id(token)) for token in TASK_TOKENS],
        )
        # The first keeps the space before a word out of its offsets.
        backend.post_processor = processors.Sequence([processors.ByteLevel(), template])
        spaced = getattr(backend.pre_tokenizer, "add_prefix_space", False)
        return cls(tokenizer_object=backend, add_prefix_space=spaced, **settings)

    def _like_this(self, backend: Tokenizer, frames_texts: bool = False) -> Self:
        settings = self.special_tokens_map | {"model_max_length": self.model_max_length}
        # A task token's name in a user's text must not end the text.
        as_text = frames_texts or self.split_special_tokens
        return self.from_backend(backend, frames_texts, split_special_tokens=as_text, **settings)

    def for_task(self, task: str = "classification") -> Self:
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        if task == "tagging" and isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
            # Words that come one by one are still spelt with the space before them.
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        return self._like_this(backend, frames_texts=task not in ("tagging", "pre-training"))

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        """A new tokenizer learns its merges. Any other stays as it is, since it can spell new words."""
        if not self._awaits_merges:
            return self
        backend = byte_pair_backend(counts, limit or 40478, list(_NAMED_TOKENS.values()))
        backend.normalizer = self.backend_tokenizer.normalizer
        return self._like_this(backend)

    def match(self, config: Gpt1Config) -> None:
        config.vocab_size = config.first_task_token = self.convert_tokens_to_ids(TASK_TOKENS[0])
        self.model_max_length = config.max_position_embeddings

    def word_splitter(self) -> Callable[[str], list[str]]:
        normalizer, splitter = self.backend_tokenizer.normalizer, self.backend_tokenizer.pre_tokenizer
        normalize = normalizer.normalize_str if normalizer else str
        return lambda text: [word for word, _ in splitter.pre_tokenize_str(normalize(encodable(text)))]

    def split_chunks(self, text: str) -> list[str]:
        return _BETWEEN_CHUNKS.split(text)

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        model = self.backend_tokenizer.model
        return [[piece.id for piece in model.tokenize(word)] for word in words]
