"""GPT-1's tokenizer: byte-pair encoding, and the paper's formats for tasks."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tokenizers import Tokenizer, normalizers, pre_tokenizers, processors

from ...base.byte_pairs import byte_pair_backend
from ...base.tokenization_base import TextTokenizer, encodable, spelling_rules
from .configuration_gpt1 import TASK_TOKENS, Gpt1Config

_PAPER_VOCAB_SIZE = 40478
_NAMED_TOKENS: dict[str, Any] = {"pad_token": "<pad>", "eos_token": "<eos>"}
# No token runs on from a visible character into a space.
_BETWEEN_CHUNKS = re.compile(r"(?<=[!-~])(?= )")


class Gpt1Tokenizer(TextTokenizer):
    """This tokenizer gives byte-pair tokens, in the paper's formats for tasks.

    A pair of texts becomes `<start> a <delimiter> b <extract>`, and truncation cuts only the texts.

    A single text stays plain, for language modelling. The tokenizer from `for_task()`, which is the one saved with a
    classifier, makes it `<start> text <extract>`.
    """

    _awaits_merges = False

    @classmethod
    def from_words(cls, *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        """Return a tokenizer of bytes, whose merges `with_counts` then learns. Chinese needs no splitting."""
        backend = byte_pair_backend({}, 0, list(_NAMED_TOKENS.values()))
        rules = spelling_rules(lowercase)
        if lowercase:
            rules.append(normalizers.Lowercase())
        backend.normalizer = normalizers.Sequence(rules)
        tokenizer = cls.from_backend(backend, **_NAMED_TOKENS)
        tokenizer._awaits_merges = True
        return tokenizer

    @classmethod
    def from_backend(cls, backend: Tokenizer, frames_texts: bool = False, **settings: Any) -> Self:
        """Return a tokenizer on a copy of `backend` with the task tokens. `frames_texts` puts them round one text."""
        backend = Tokenizer.from_str(backend.to_str())
        backend.add_special_tokens(list(TASK_TOKENS))
        start, delimiter, extract = TASK_TOKENS
        single = [start, "$A", extract] if frames_texts else ["$A"]
        template = processors.TemplateProcessing(
            single=single,
            pair=[start, "$A", delimiter, "$B", extract],
            special_tokens=[(token, backend.token_to_id(token)) for token in TASK_TOKENS],
        )
        # The first keeps the space before a word out of its offsets.
        backend.post_processor = processors.Sequence([processors.ByteLevel(), template])
        add_prefix_space = getattr(backend.pre_tokenizer, "add_prefix_space", False)
        return cls(tokenizer_object=backend, add_prefix_space=add_prefix_space, **settings)

    def _like_this(self, backend: Tokenizer, frames_texts: bool = False) -> Self:
        """Return a tokenizer with this one's settings on another backend."""
        settings = self.special_tokens_map | {"model_max_length": self.model_max_length}
        # A task token's name in a user's text must not end the text.
        split_special_tokens = frames_texts or self.split_special_tokens
        return self.from_backend(backend, frames_texts, split_special_tokens=split_special_tokens, **settings)

    def for_task(self, task: str = "classification") -> Self:
        """Return the tokenizer to save with a task's model."""
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        if task == "tagging" and isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
            # Words that come one by one are still spelt with the space before them.
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        return self._like_this(backend, frames_texts=task not in ("tagging", "pre-training"))

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        """Return a new tokenizer with its merges learnt. Any other stays as it is, since it can spell new words."""
        if not self._awaits_merges:
            return self
        backend = byte_pair_backend(counts, limit or _PAPER_VOCAB_SIZE, list(_NAMED_TOKENS.values()))
        backend.normalizer = self.backend_tokenizer.normalizer
        return self._like_this(backend)

    def match(self, config: Gpt1Config) -> None:
        """Give the config this vocabulary's size, and take the model's limit on length from it."""
        config.first_task_token = self.convert_tokens_to_ids(TASK_TOKENS[0])
        config.vocab_size = config.first_task_token
        self.model_max_length = config.max_position_embeddings

    def word_splitter(self) -> Callable[[str], list[str]]:
        """Return a function that splits a text into the words within which byte pairs are merged."""
        normalizer = self.backend_tokenizer.normalizer
        pre_tokenizer = self.backend_tokenizer.pre_tokenizer

        def split(text: str) -> list[str]:
            text = encodable(text)
            if normalizer:
                text = normalizer.normalize_str(text)
            return [word for word, _ in pre_tokenizer.pre_tokenize_str(text)]

        return split

    def split_chunks(self, text: str) -> list[str]:
        return _BETWEEN_CHUNKS.split(text)

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        """Return the ids of each word's subwords."""
        model = self.backend_tokenizer.model
        return [[subword.id for subword in model.tokenize(word)] for word in words]
