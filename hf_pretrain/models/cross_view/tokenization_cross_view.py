"""Cross-View Training's tokenizer: words with their characters, and byte pairs for a translation's side."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from tokenizers import Tokenizer, pre_tokenizers, processors
from transformers import TokenizersBackend

from ...base.byte_pairs import byte_pair_backend
from ...base.scripts import LETTER, VISIBLE
from ...base.spelling import SpellingTokenizer
from ...base.tokenization_base import encodable
from .decoder_cross_view import END, TARGET_TOKENS

_NEGATION_CLITIC = r"[nN]['’][tT]\b"
_CROSS_VIEW_MAX_CHARACTERS = 22  # As in `CrossViewConfig`.


class CrossViewTokenizer(SpellingTokenizer):
    """This tokenizer gives the embedding matrix a word lower-cased, while `char_ids` keep its true spelling.

    Raw text is split much as treebanks do it: `do n't`, `she 's`, `3.14`, `U.S.`. A translator's tokenizer also takes
    `text_target`, and decodes target ids.
    """

    spells_original = True
    token_pattern = "|".join(
        [
            "<unk>",
            r"[0-9]+(?:[.,:][0-9]+)+",
            r"(?:[A-Za-z]\.){2,}",
            rf"[A-Za-z]{{1,6}}(?={_NEGATION_CLITIC})",
            _NEGATION_CLITIC,
            rf"(?<={LETTER})['’](?i:s|re|ve|ll|d|m)\b",
            f"{LETTER}+",
            VISIBLE,
        ]
    )
    _reads_targets = False

    @classmethod
    def from_words(cls, words: Iterable[str] = (), *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        rules = cls._rules(lowercase, split_chinese)
        empty = cls._build(list(cls.named_tokens.values()), rules, max_characters=_CROSS_VIEW_MAX_CHARACTERS)
        return empty.with_words(map(empty.table_key, words))

    def with_targets(self, texts: Iterable[str], size: int) -> Self:
        """Return a copy that spells translations in up to `size` byte-pair tokens, learnt from `texts`."""
        split = pre_tokenizers.ByteLevel(add_prefix_space=True).pre_tokenize_str
        counts = Counter(word for text in texts for word, _ in split(encodable(text)))
        backend = byte_pair_backend(counts, size, list(TARGET_TOKENS))
        end = TARGET_TOKENS[END]
        backend.post_processor = processors.TemplateProcessing(single=["$A", end], special_tokens=[(end, END)])
        return self._rebuilt(Tokenizer.from_str(self.backend_tokenizer.to_str()), target_backend=backend.to_str())

    def for_task(self, task: str) -> Self:
        """Return the tokenizer for a task, which has no target language unless the task translates."""
        if self.targets is None or task in ("translation", "multi-task"):
            return self
        return self._rebuilt(Tokenizer.from_str(self.backend_tokenizer.to_str()), target_backend=None)

    @cached_property
    def targets(self) -> TokenizersBackend | None:
        """Return the tokenizer of the translations, if there is one."""
        description = self.init_kwargs.get("target_backend")
        if description is None:
            return None
        pad, end = TARGET_TOKENS
        backend = Tokenizer.from_str(description)
        return TokenizersBackend(
            tokenizer_object=backend, pad_token=pad, eos_token=end, split_special_tokens=True, add_prefix_space=True
        )

    def _switch_to_target_mode(self) -> None:
        if self.targets is None:
            raise ValueError(
                "This tokenizer has no target language. Call `with_targets` to get one that can encode translations."
            )
        self._reads_targets = True

    def _switch_to_input_mode(self) -> None:
        self._reads_targets = False

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        if self._reads_targets and self.targets is not None:
            kwargs["split_special_tokens"] = True
            return self.targets._encode_plus(encodable(text), **kwargs)
        return super()._encode_plus(text, text_pair, **kwargs)

    def _decode(self, token_ids: Any, *args: Any, **kwargs: Any) -> str:
        if self.targets is None:
            return super()._decode(token_ids, *args, **kwargs)
        return self.targets._decode(token_ids, *args, **kwargs).removeprefix(" ")
