"""The base of every tokenizer, and of the word-level ones."""

import json
import os
import re
import string
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors
from transformers import PreTrainedConfig

from .carried_code import CodeSaver, base_name, sibling
from .lexicon import lexicon_pattern
from .scripts import LETTER, UNIT_BOUNDARY
from .tagging_tokenizer import TaggingTokenizer, encodable
from .words import PLAIN_WORDS, matches_of

# The settings that a copy of a tokenizer keeps.
_INHERITED_SETTINGS = (
    "spans_whitespace",
    "own_pattern",
    "learnt_words",
    "has_stems",
    "phrase_rules",
    "max_characters",
    "spells_original",
    "target_backend",
)
# These marks can be inside a word or `<unk>`, or compose with a combining mark.
_JOINING_PUNCTUATION = "'_<>="


def spelling_rules(lowercase: bool) -> list[normalizers.Normalizer]:
    """Return the normalizers that make composed and decomposed spellings one."""
    rules: list[normalizers.Normalizer] = [normalizers.NFC()]
    if lowercase:
        # Lower-casing İ would leave its dot as a character of its own.
        rules.append(normalizers.Replace("İ", "I"))
    return rules


def _descriptions(rules: Iterable[normalizers.Normalizer]) -> set[object]:
    """Return each normalizer in its saved form, by which they can be compared."""
    return {rule.__getstate__() for rule in rules}


class TextTokenizer(TaggingTokenizer):
    """The base of every tokenizer here, with all that the commands ask of one. Each is saved with its code.

    The commands take a special token's name in a user's text as text, and so does the tokenizer of a task's model.
    """

    model_input_names = ["input_ids", "attention_mask"]
    # Tokens that stand for case or repetition, and not for a word.
    markers: ClassVar[tuple[str, ...]] = ()

    @property
    def words(self) -> list[str]:
        """Return every token, in the order of the ids."""
        vocabulary = self.get_vocab()
        return sorted(vocabulary, key=vocabulary.__getitem__)

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        """Return a copy fit for a text with these words, most frequent first. It gains at most `limit` tokens."""
        raise NotImplementedError

    def word_splitter(self) -> Callable[[str], list[str]]:
        """Return a function from text to its words as the vocabulary would spell them, known or not."""
        raise NotImplementedError

    def split_chunks(self, text: str) -> list[str]:
        """Return chunks of `text` that give the same tokens apart as together, so each is tokenized only once."""
        raise NotImplementedError

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        """Return the ids of each word that `word_splitter` gave."""
        raise NotImplementedError

    def match(self, config: PreTrainedConfig) -> None:
        """Make this and a new model's config agree."""

    def for_task(self, task: str) -> Self:
        """Return the tokenizer to train and save a task's model with."""
        return self

    def set_special_tokens_as_text(self, as_text: bool) -> None:
        """Choose whether a special token's name in a text is ordinary text, or that token."""
        self.split_special_tokens = as_text
        self.init_kwargs["split_special_tokens"] = as_text
        self.backend_tokenizer.encode_special_tokens = as_text

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Add tokens. A special token is added in order to be found in text, so from then on all of them are."""
        n_added = super().add_tokens(new_tokens, special_tokens)
        if not isinstance(new_tokens, list | tuple):
            new_tokens = [new_tokens]
        has_special = special_tokens or any(getattr(token, "special", False) for token in new_tokens)
        if n_added and has_special:
            self.set_special_tokens_as_text(False)
        return n_added

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        return super()._encode_plus(encodable(text), encodable(text_pair), **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Load `tokenizer.json` as it is; the default rebuilds a subclass as a BPE without its normalizer."""
        return kwargs

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoTokenizer") -> None:
        """Do nothing, since `save_pretrained` always bundles the code."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        # A user's subclass is saved with the code of the method that it derives from.
        method_class = next(cls for cls in type(self).__mro__ if ".tokenization_" in cls.__module__)
        module = method_class.__module__
        self._auto_map = {"AutoTokenizer": [f"{base_name(module)}.{method_class.__name__}", None]}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        CodeSaver.save(module, save_directory)
        # Trainer's pushes in mid-run copy the weights but save only the tokenizer, so it brings the model's code too.
        CodeSaver.save(sibling(module, "modeling"), save_directory)
        return super().save_pretrained(save_directory, *args, **kwargs)


class WordTokenizer(TextTokenizer):
    """A tokenizer that splits text into words and punctuation marks, and looks each up in its vocabulary.

    `<unk>` in a text is the unknown token, since corpora use it for a removed word. Between a pair of texts stands the
    token that opens or ends a text, or else the padding token.
    """

    # Keyword of `PreTrainedTokenizerBase` -> token, in the order of their ids.
    named_tokens: ClassVar[dict[str, str]] = {"pad_token": "<pad>", "unk_token": "<unk>"}
    # Whether `bos_token`, if there is one, is put before each text.
    opens_texts: ClassVar[bool] = True
    reads_words = True
    token_pattern: ClassVar[str] = PLAIN_WORDS

    @classmethod
    def from_words(cls, words: Iterable[str] = (), *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        """Return a tokenizer for the special tokens followed by `words`.

        `split_chinese` cuts scripts without spaces into small units: a Han character, a Thai syllable or less, a kana.
        """
        vocabulary = dict.fromkeys([*cls.named_tokens.values(), *words])
        return cls._build(list(vocabulary), cls._rules(lowercase, split_chinese))

    @classmethod
    def _rules(cls, lowercase: bool, split_chinese: bool) -> list[normalizers.Normalizer]:
        """Return the normalizers of a tokenizer with these options, in the order in which they apply."""
        rules = [*spelling_rules(lowercase), cls._basic_normalizer(lowercase, split_chinese)]
        if split_chinese:
            rules.append(normalizers.Replace(Regex(UNIT_BOUNDARY), " "))
        return rules

    @staticmethod
    def _basic_normalizer(lowercase: bool, split_chinese: bool) -> normalizers.Normalizer:
        return normalizers.BertNormalizer(
            clean_text=False, handle_chinese_chars=split_chinese, strip_accents=False, lowercase=lowercase
        )

    @classmethod
    def _build(
        cls, words: Sequence[str], rules: list[normalizers.Normalizer], pattern: str | None = None, **settings: Any
    ) -> Self:
        """Return a tokenizer whose ids are the places in `words`. `pattern` replaces `token_pattern`."""
        settings = cls.named_tokens | settings
        ids = {word: index for index, word in enumerate(words)}
        backend = Tokenizer(models.WordLevel(ids, unk_token=settings["unk_token"]))
        backend.normalizer = normalizers.Sequence(rules)
        backend.pre_tokenizer = matches_of(pattern or cls.token_pattern)
        # Without a leading space the text-generation pipeline glues the continuation to the prompt.
        backend.decoder = decoders.Replace(Regex(r"\A"), " ")
        # The boundary of a pair borrows a token, since one of its own would move every word's id.
        if cls.opens_texts and "bos_token" in settings:
            opening = [settings["bos_token"]]
            boundary = settings["bos_token"]
        else:
            opening = []
            boundary = settings.get("eos_token") or settings["pad_token"]
        backend.post_processor = processors.TemplateProcessing(
            single=[*opening, "$A"], pair=[*opening, "$A", boundary, "$B"], special_tokens=[(boundary, ids[boundary])]
        )
        return cls(tokenizer_object=backend, **settings)

    def _rebuilt(self, backend: Tokenizer, **changes: Any) -> Self:
        """Return a tokenizer with another backend, and with this one's settings but for `changes`."""
        settings = dict(self.special_tokens_map)
        for name in _INHERITED_SETTINGS:
            if name in self.init_kwargs:
                settings[name] = self.init_kwargs[name]
        settings["split_special_tokens"] = self.split_special_tokens
        settings.update(changes)
        return type(self)(tokenizer_object=backend, **settings)

    def with_words(self, words: Iterable[str], keep: bool = True) -> Self:
        """Return a copy that also knows `words`. Old ids keep their meaning; without `keep`, only special ones do."""
        old_words = self.words
        if not keep:
            old_words = old_words[: max(self.all_special_ids) + 1]
        vocabulary = dict.fromkeys([*old_words, *words])
        description = json.loads(self.backend_tokenizer.to_str())
        description["model"]["vocab"] = {word: index for index, word in enumerate(vocabulary)}
        return self._rebuilt(Tokenizer.from_str(json.dumps(description)))

    def with_counts(self, counts: Mapping[str, int], limit: int | None) -> Self:
        return self.with_words(islice(counts, limit))

    @property
    def has_learnt_words(self) -> bool:
        return self.init_kwargs.get("learnt_words", False)

    def with_learnt_words(self, words: Iterable[str] | None) -> Self:
        """Return a copy that finds these in scripts without spaces, and small units between them.

        None gives units alone. Add the words to the vocabulary with `with_words`.
        """
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        has_words = words is not None
        if has_words != self.has_learnt_words:
            split_words = self.word_splitter()
            lowercase = split_words("A") == ["a"]
            backend.normalizer = normalizers.Sequence(self._rules(lowercase, not has_words))
        pattern = self.token_pattern
        if words is not None:
            pattern = lexicon_pattern(words, self.token_pattern)
        backend.pre_tokenizer = matches_of(pattern)
        return self._rebuilt(backend, learnt_words=has_words)

    def for_task(self, task: str) -> Self:
        """Return the tokenizer for a task. A tagger's has no learnt words, since an entity may start inside one."""
        if task == "tagging" and self.has_learnt_words:
            return self.with_learnt_words(None)
        return self

    @property
    def ascii_pattern(self) -> str | None:
        """Return `token_pattern` for Python's engine, which splits short ASCII text alike and several times faster."""
        if self.init_kwargs.get("spans_whitespace") or self.init_kwargs.get("own_pattern"):
            return None
        return self.token_pattern.replace(LETTER, r"\w")

    @property
    def ascii_case(self) -> str | None:
        """Return `lower` or `same` if that is all that the normalizer does to ASCII text, and otherwise None."""
        normalizer: Any = self.backend_tokenizer.normalizer
        is_sequence = type(normalizer).__name__ == "Sequence"
        rules = _descriptions(normalizer if is_sequence else [normalizer])
        for lowercase in (False, True):
            plain_rules = [*WordTokenizer._rules(lowercase, False), *WordTokenizer._rules(lowercase, True)]
            if rules <= _descriptions(plain_rules):
                return "lower" if normalizer.normalize_str("A") == "a" else "same"
        return None

    @property
    def lone_marks(self) -> str:
        """Return the ASCII marks that are tokens by themselves wherever they stand, or none under unusual rules."""
        usual_pattern = WordTokenizer.token_pattern.replace(LETTER, r"\w")
        if not self.ascii_case or self.ascii_pattern != usual_pattern:
            return ""
        return "".join(mark for mark in string.punctuation if mark not in _JOINING_PUNCTUATION)

    def word_splitter(self) -> Callable[[str], list[str]]:
        normalize = self.backend_tokenizer.normalizer.normalize_str
        split = self.backend_tokenizer.pre_tokenizer.pre_tokenize_str
        ascii_pattern = self.ascii_pattern
        ascii_case = self.ascii_case
        split_ascii = re.compile(ascii_pattern or "").findall

        def split_words(text: str) -> list[str]:
            if ascii_pattern and ascii_case and text.isascii():
                if ascii_case == "lower":
                    text = text.lower()
                return split_ascii(text)
            normalized = normalize(encodable(text))
            if ascii_pattern and normalized.isascii():
                return split_ascii(normalized)
            return [word for word, _ in split(normalized)]

        return split_words

    @property
    def splits_at_spaces(self) -> bool:
        """Return whether no rule looks across white space."""
        return not (self.init_kwargs.get("spans_whitespace") or self.markers)

    def split_chunks(self, text: str) -> list[str]:
        if self.splits_at_spaces:
            return text.split()
        return [text]

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        vocabulary = self.get_vocab()
        unknown_id = self.unk_token_id
        return [(vocabulary.get(word, unknown_id),) for word in words]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return " ".join(tokens)


class ChunkEncoder(dict[str, bytes]):
    """A cache that turns text into int32 ids as bytes, and runs the tokenizer only on chunks that are new to it."""

    # Together these bound the cache's memory.
    _MAX_CHUNKS = 1_000_000
    _MAX_CHUNK_LENGTH = 64

    def __init__(self, tokenizer: TextTokenizer, to_id: Callable[[str], int]) -> None:
        self._split_chunks = tokenizer.split_chunks
        self._split_words = tokenizer.word_splitter()
        self._to_id = to_id

    def ids_of(self, chunk: str) -> Iterable[int]:
        """Return a chunk's ids, without the cache."""
        return map(self._to_id, self._split_words(chunk))

    def __missing__(self, chunk: str) -> bytes:
        ids = array("i", self.ids_of(chunk)).tobytes()
        if len(chunk) <= self._MAX_CHUNK_LENGTH:
            if len(self) >= self._MAX_CHUNKS:
                self.clear()
            self[chunk] = ids
        return ids

    def encode(self, text: str) -> bytes:
        """Return a text's ids, as the bytes of an int32 array."""
        return b"".join(map(self.__getitem__, self._split_chunks(text)))
