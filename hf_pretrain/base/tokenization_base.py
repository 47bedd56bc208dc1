"""The base of every tokenizer, and of the word-level ones."""

import json
import os
import re
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedConfig

from .carried_code import CodeSaver, base_name, sibling
from .lexicon import lexicon_pattern
from .scripts import LETTER, UNIT_BOUNDARY, VISIBLE, WORD
from .tagging_tokenizer import TaggingTokenizer, encodable


def spelling_rules(lowercase: bool) -> list[normalizers.Normalizer]:
    """Make composed and decomposed spellings one. Lower-casing İ would leave its dot as a character of its own."""
    return [normalizers.NFC(), *[normalizers.Replace("İ", "I")] * lowercase]


class TextTokenizer(TaggingTokenizer):
    """What the commands ask of every tokenizer here. Each is saved with its code.

    The commands take a special token's name in a user's text as text, and so does the tokenizer of a task's model.
    """

    model_input_names = ["input_ids", "attention_mask"]
    # Tokens that stand for case or repetition, and not for a word.
    markers: ClassVar[tuple[str, ...]] = ()

    @property
    def words(self) -> list[str]:
        """Every token, in the order of the ids."""
        vocabulary = self.get_vocab()
        return sorted(vocabulary, key=vocabulary.__getitem__)

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        """A copy fit for a text with these words, most frequent first. It gains at most `limit` tokens."""
        raise NotImplementedError

    def word_splitter(self) -> Callable[[str], list[str]]:
        """A function from text to its words as the vocabulary would spell them, whether or not they are in it."""
        raise NotImplementedError

    def split_chunks(self, text: str) -> list[str]:
        """Pieces of `text` that give the same tokens apart as together, so that each need be tokenized only once."""
        raise NotImplementedError

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        """The ids of each such word."""
        raise NotImplementedError

    def match(self, config: PreTrainedConfig) -> None:
        """Make this and a new model's config agree."""

    def for_task(self, task: str) -> Self:
        """The tokenizer to train and save a task's model with."""
        return self

    def set_special_tokens_as_text(self, as_text: bool) -> None:
        self.split_special_tokens = self.init_kwargs["split_special_tokens"] = as_text
        self.backend_tokenizer.encode_special_tokens = as_text

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """A special token is added in order to be found in text, so from then on all of them are."""
        added = super().add_tokens(new_tokens, special_tokens)
        tokens = new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens]
        if added and (special_tokens or any(getattr(token, "special", False) for token in tokens)):
            self.set_special_tokens_as_text(False)
        return added

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        return super()._encode_plus(encodable(text), encodable(text_pair), **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Load `tokenizer.json` as it is; the default rebuilds a subclass as a BPE without its normalizer."""
        return kwargs

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoTokenizer") -> None:
        """Does nothing: `save_pretrained` always bundles the code."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        own = next(cls for cls in type(self).__mro__ if ".tokenization_" in cls.__module__)
        self._auto_map = {"AutoTokenizer": [f"{base_name(own.__module__)}.{own.__name__}", None]}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        CodeSaver.save(own.__module__, save_directory)
        # Trainer's pushes in mid-run copy the weights but save only the tokenizer, so it brings the model's code too.
        CodeSaver.save(sibling(own.__module__, "modeling"), save_directory)
        return super().save_pretrained(save_directory, *args, **kwargs)


class WordTokenizer(TextTokenizer):
    """Splits text into words and punctuation marks, and looks each up in its vocabulary.

    `<unk>` in a text is the unknown token, since corpora use it for a removed word. Between a pair of texts stands the
    token that opens or ends a text, or else the padding token.
    """

    # Keyword of `PreTrainedTokenizerBase` -> token, in the order of their ids.
    named_tokens: ClassVar[dict[str, str]] = {"pad_token": "<pad>", "unk_token": "<unk>"}
    # Whether `bos_token`, if there is one, is put before each text.
    opens_texts: ClassVar[bool] = True
    reads_words = True
    token_pattern: ClassVar[str] = f"<unk>|{WORD}|{VISIBLE}"

    @classmethod
    def from_words(cls, words: Iterable[str] = (), *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        """A tokenizer for the special tokens followed by `words`.

        `split_chinese` cuts scripts without spaces into small units: a Han character, a Thai syllable or less, a kana.
        """
        vocabulary = dict.fromkeys([*cls.named_tokens.values(), *words])
        return cls._build(list(vocabulary), cls._rules(lowercase, split_chinese))

    @classmethod
    def _rules(cls, lowercase: bool, split_chinese: bool) -> list[normalizers.Normalizer]:
        units = [normalizers.Replace(Regex(UNIT_BOUNDARY), " ")] * split_chinese
        return [*spelling_rules(lowercase), cls._basic_normalizer(lowercase, split_chinese), *units]

    @staticmethod
    def _basic_normalizer(lowercase: bool, split_chinese: bool) -> normalizers.Normalizer:
        return normalizers.BertNormalizer(
            clean_text=False, handle_chinese_chars=split_chinese, strip_accents=False, lowercase=lowercase
        )

    @classmethod
    def _build(
        cls, words: Sequence[str], rules: list[normalizers.Normalizer], pattern: str | None = None, **settings: Any
    ) -> Self:
        settings = cls.named_tokens | settings
        ids = {word: index for index, word in enumerate(words)}
        backend = Tokenizer(models.WordLevel(ids, unk_token=settings["unk_token"]))
        backend.normalizer = normalizers.Sequence(rules)
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern or cls.token_pattern), "removed", invert=True)
        # Without a leading space the text-generation pipeline glues the continuation to the prompt.
        backend.decoder = decoders.Replace(Regex(r"\A"), " ")
        opening = [settings["bos_token"]] if cls.opens_texts and "bos_token" in settings else []
        # A token of its own for this would move every word's id.
        boundary = next(iter(opening), settings.get("eos_token") or settings["pad_token"])
        backend.post_processor = processors.TemplateProcessing(
            single=[*opening, "$A"], pair=[*opening, "$A", boundary, "$B"], special_tokens=[(boundary, ids[boundary])]
        )
        return cls(tokenizer_object=backend, **settings)

    def _rebuilt(self, backend: Tokenizer, **changes: Any) -> Self:
        kept = {
            key: self.init_kwargs[key]
            for key in (
                "spans_whitespace",
                "own_pattern",
                "learnt_words",
                "phrase_rules",
                "max_characters",
                "target_backend",
            )
            if key in self.init_kwargs
        }
        kept["split_special_tokens"] = self.split_special_tokens
        return type(self)(tokenizer_object=backend, **self.special_tokens_map | kept | changes)

    def with_words(self, words: Iterable[str], keep: bool = True) -> Self:
        """A copy that also knows `words`. Old ids keep their meaning; without `keep`, only the special tokens' do."""
        old = self.words if keep else self.words[: max(self.all_special_ids) + 1]
        description = json.loads(self.backend_tokenizer.to_str())
        description["model"]["vocab"] = {word: index for index, word in enumerate(dict.fromkeys([*old, *words]))}
        return self._rebuilt(Tokenizer.from_str(json.dumps(description)))

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        return self.with_words(islice(counts, limit))

    @property
    def has_learnt_words(self) -> bool:
        return self.init_kwargs.get("learnt_words", False)

    def with_learnt_words(self, words: Iterable[str] | None) -> Self:
        """A copy that finds these in scripts without spaces, and small units between them. None gives units alone.

        Add them to the vocabulary with `with_words`.
        """
        backend, has_words = Tokenizer.from_str(self.backend_tokenizer.to_str()), words is not None
        if has_words != self.has_learnt_words:
            backend.normalizer = normalizers.Sequence(self._rules(self.word_splitter()("A") == ["a"], not has_words))
        pattern = self.token_pattern if words is None else lexicon_pattern(words, self.token_pattern)
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
        return self._rebuilt(backend, learnt_words=has_words)

    def for_task(self, task: str) -> Self:
        """A tagger's has no learnt words, since an entity may start inside one."""
        return self.with_learnt_words(None) if task == "tagging" and self.has_learnt_words else self

    @property
    def ascii_pattern(self) -> str | None:
        """`token_pattern` for Python's engine, which on short ASCII text gives the same tokens several times faster."""
        has_own = self.init_kwargs.get("spans_whitespace") or self.init_kwargs.get("own_pattern")
        return None if has_own else self.token_pattern.replace(LETTER, r"\w")

    @property
    def ascii_case(self) -> str | None:
        """`lower` or `same`, if that is all that the normalizer does to ASCII text."""
        normalizer: Any = self.backend_tokenizer.normalizer
        parts = normalizer if type(normalizer).__name__ == "Sequence" else [normalizer]
        rules = {rule.__getstate__() for rule in parts}
        for lowercase in (False, True):
            if rules <= {
                rule.__getstate__() for split in (False, True) for rule in WordTokenizer._rules(lowercase, split)
            }:
                return "lower" if normalizer.normalize_str("A") == "a" else "same"
        return None

    def word_splitter(self) -> Callable[[str], list[str]]:
        normalize = self.backend_tokenizer.normalizer.normalize_str
        split = self.backend_tokenizer.pre_tokenizer.pre_tokenize_str
        pattern, case = self.ascii_pattern, self.ascii_case
        split_ascii = re.compile(pattern or "").findall

        def split_words(text: str) -> list[str]:
            if pattern and case and text.isascii():
                return split_ascii(text.lower() if case == "lower" else text)
            normalized = normalize(encodable(text))
            return (
                split_ascii(normalized) if pattern and normalized.isascii() else [word for word, _ in split(normalized)]
            )

        return split_words

    @property
    def splits_at_spaces(self) -> bool:
        """Whether no rule looks across white space."""
        return not (self.init_kwargs.get("spans_whitespace") or self.markers)

    def split_chunks(self, text: str) -> list[str]:
        return text.split() if self.splits_at_spaces else [text]

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        vocabulary, unknown = self.get_vocab(), self.unk_token_id
        return [(vocabulary.get(word, unknown),) for word in words]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return " ".join(tokens)


class ChunkEncoder(dict[str, bytes]):
    """Text -> int32 ids as bytes, running the tokenizer only on chunks that it has not met before."""

    _MAX_CHUNKS, _MAX_CHUNK_LENGTH = 1_000_000, 64

    def __init__(self, tokenizer: TextTokenizer, to_id: Callable[[str], int]) -> None:
        self._split_chunks, self._split_words, self._to_id = tokenizer.split_chunks, tokenizer.word_splitter(), to_id

    def ids_of(self, chunk: str) -> Iterable[int]:
        return map(self._to_id, self._split_words(chunk))

    def __missing__(self, chunk: str) -> bytes:
        ids = array("i", self.ids_of(chunk)).tobytes()
        if len(chunk) <= self._MAX_CHUNK_LENGTH:
            if len(self) >= self._MAX_CHUNKS:
                self.clear()
            self[chunk] = ids
        return ids

    def encode(self, text: str) -> bytes:
        return b"".join(map(self.__getitem__, self._split_chunks(text)))
