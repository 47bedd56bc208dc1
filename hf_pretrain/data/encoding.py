"""Examples as model inputs, for our tokenizers and for any other that is backed by `tokenizers`."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

from transformers import TokenizersBackend

from ..base.losses import IGNORED
from ..base.tokenization_base import ChunkEncoder, TextTokenizer, WordTokenizer
from ..base.words import WordSplitter
from ..errors import InputError
from ..layers.windows import special_tokens_around, windows
from .examples import Example, texts_of
from .padding import width_of

UNKNOWN_IN_TRAINING, _UNKNOWN_IN_USE = 0.2, 0.5  # Shares of the tokens past which a warning is due.
_LONG_TEXT = 100_000  # Characters.
_SPARE_TOKENS = 100
_PIECE = 1 << 20
_MOST_CHARACTERS = 5_000_000


def pieces(text: str) -> Iterator[str]:
    """Yield a huge text in parts, cut at spaces, so that its words are never all in memory as strings."""
    start = 0
    while (end := text.find(" ", start + _PIECE)) >= 0:
        yield text[start:end]
        start = end
    yield text[start:]


def check_length(text: str) -> None:
    """Refuse a text for a model that keeps states for all its tokens, if those would take gigabytes."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"The text that starts {text[:40]!r} has {len(text):,} characters, and this model reads at most "
            f"{_MOST_CHARACTERS:,} at once. Break it into lines."
        )


@dataclass
class Encoded:
    """One example's model inputs. For a sentence of words, `word_ids` gives the word of each position."""

    inputs: dict[str, list[Any]]
    words: list[str] = field(default_factory=list)
    word_ids: list[int | None] = field(default_factory=list)
    text: str | None = None  # The raw text that the words were split from.
    window: int | None = None  # The most positions that the model reads at once, if there may be more.

    def __len__(self) -> int:
        return width_of(self.inputs)

    def first_positions(self) -> list[int | None]:
        """Each word's first position, or None if it has no token."""
        firsts = {word: position for position, word in reversed(list(enumerate(self.word_ids)))}
        return [firsts.get(word) for word in range(len(self.words))]

    def in_windows(self) -> tuple[list["Encoded"], list[tuple[int, int]]]:
        """Inputs that fit the model, and for each position the one to take its output from, and its place there."""
        try:
            cut = windows(len(self), self.window or len(self), special_tokens_around(self.word_ids))
        except ValueError as error:
            raise InputError(str(error)) from None
        parts = [{name: [row[at] for at in one] for name, row in self.inputs.items()} for one in cut.positions]
        return list(map(Encoded, parts)), cut.sources

    def aligned_tags(self, tags: list[str], ids: dict[str, int]) -> list[int]:
        """A label for each position. A word's later pieces continue its span, which lets pipelines group them."""
        firsts, labels = self.first_positions(), []
        for position, word in enumerate(self.word_ids):
            tag = None if word is None else tags[word]
            if word is not None and position != firsts[word]:
                tag = re.sub("^B-", "I-", tags[word])
            labels.append(ids.get(tag, IGNORED) if tag else IGNORED)
        return labels


class Encoder:
    """Tokenizes examples, and counts what had to be cut to `max_length` and what was unknown.

    Attributes:
        takes_any_length: Whether the model only looks words up, so that a huge text takes it little memory.
    """

    def __init__(
        self, tokenizer: TokenizersBackend, max_length: int | None = None, takes_any_length: bool = False
    ) -> None:
        self.takes_any_length = takes_any_length
        self.tokenizer, self.max_length = tokenizer, max_length
        # A special token's name in a user's text is text.
        self._call = (
            partial(tokenizer, split_special_tokens=True) if isinstance(tokenizer, TextTokenizer) else tokenizer
        )
        self.cut = self.tokens = self.unknown = 0
        self.chunks, self._spells = None, not {"char_ids", "word_features"}.isdisjoint(tokenizer.model_input_names)
        if (
            isinstance(tokenizer, WordTokenizer)
            and not self._spells
            and set(tokenizer.get_added_vocab()) <= set(tokenizer.all_special_tokens)
        ):
            # `get_vocab` would copy millions of imported words.
            find, unknown = tokenizer.backend_tokenizer.token_to_id, tokenizer.unk_token_id
            self.chunks = ChunkEncoder(tokenizer, lambda word: unknown if (found := find(word)) is None else found)

    def texts(self, examples: list[Example]) -> list[Encoded]:
        """For tasks on whole texts."""
        texts = [example["text"] if "text" in example else " ".join(example["tokens"]) for example in examples]
        has_pairs = any("text_pair" in example for example in examples)
        if self.chunks is not None and not has_pairs and self.max_length is None:
            opening = self.tokenizer("")["input_ids"]
            encoded = (b"".join(map(self.chunks.encode, pieces(text))) for text in texts)
            rows = (opening + array("i", ids).tolist() for ids in encoded)
            return self._counted([Encoded({"input_ids": ids}) for ids in rows])
        batch = self._tokenize(texts, [example.get("text_pair", "") for example in examples] if has_pairs else None)
        return self._counted([Encoded(self._row(batch, index)) for index in range(len(texts))])

    def sentences(self, examples: list[Example], whole: bool = False) -> list[Encoded]:
        """For tasks on words. A text is first split into words and punctuation marks. `whole` cuts none short."""
        sentences = list(map(self.words, examples))
        # A word of white space alone would get no token, and so no result.
        visible = [[word if word.strip() else "\ufffd" for word in words] for words in sentences]
        tokenize = partial(self._call, verbose=False) if whole else self._tokenize
        batch, window = tokenize(visible, None, is_split_into_words=True), self.max_length if whole else None
        texts = [example.get("text") if "tokens" in example else " ".join(texts_of(example)) for example in examples]
        return self._counted(
            [
                Encoded(self._row(batch, row), words, batch.word_ids(row), texts[row], window)
                for row, words in enumerate(sentences)
            ]
        )

    def words(self, example: Example) -> list[str]:
        return example["tokens"] if "tokens" in example else self.splitter(" ".join(texts_of(example)))

    @cached_property
    def splitter(self) -> WordSplitter:
        return WordSplitter(self.tokenizer, isinstance(self.tokenizer, WordTokenizer))

    def _tokenize(self, texts: list[Any], pairs: list[str] | None, **options: Any) -> Any:
        if self.max_length and not options.get("is_split_into_words"):
            texts = list(map(self._needed_part, texts))
            pairs = pairs and list(map(self._needed_part, pairs))
        batch = self._call(texts, pairs, verbose=False, **options)
        too_long = sum(len(ids) > self.max_length for ids in batch["input_ids"]) if self.max_length else 0
        self.cut += too_long
        return self._call(texts, pairs, truncation=True, max_length=self.max_length, **options) if too_long else batch

    def _needed_part(self, text: str) -> str:
        """Return enough of a huge text to fill the model. Tokenizing takes some 200 bytes for each character."""
        size = _LONG_TEXT
        while size < len(text):
            part = text[-size:] if self.tokenizer.truncation_side == "left" else text[:size]
            # With tokens to spare, the word that was cut in two is not among those that are kept.
            if len(self._call(part, verbose=False)["input_ids"]) > 2 * (self.max_length or 0) + _SPARE_TOKENS:
                return part
            size *= 2
        return text

    @staticmethod
    def _row(batch: Any, index: int) -> dict[str, list[int]]:
        return {name: values[index] for name, values in batch.items() if name != "attention_mask"}

    def _counted(self, encoded: list[Encoded]) -> list[Encoded]:
        unknown = self.tokenizer.unk_token_id
        self.tokens += sum(map(len, encoded))
        self.unknown += sum(example.inputs["input_ids"].count(unknown) for example in encoded)
        return encoded

    def has_known_word(self, encoded: Encoded) -> bool:
        """Punctuation and special tokens do not count."""
        ids = encoded.inputs["input_ids"]
        return any(map(self.is_word, chain(*ids) if ids and isinstance(ids[0], list) else ids))

    @cached_property
    def is_word(self) -> Callable[[int], bool]:
        marks = {
            *self.tokenizer.all_special_tokens,
            *self.tokenizer.get_added_vocab(),
            *getattr(self.tokenizer, "markers", ()),
        }

        @cache
        def is_word(index: int) -> bool:
            token = self.tokenizer.convert_ids_to_tokens(index)
            text = "" if token in marks else self.tokenizer.convert_tokens_to_string([token])
            return any(unicodedata.category(character)[0] not in "PZC" for character in text)

        return is_word

    def notices(self, is_training: bool = False) -> list[str]:
        found = []
        if self.cut:
            found.append(f"{self.cut:,} text(s) were cut to {self.max_length} tokens to fit the model.")
        if self.unknown > self.tokens * (UNKNOWN_IN_TRAINING if is_training else _UNKNOWN_IN_USE) and not self._spells:
            found.append(
                f"{self.unknown / self.tokens:.0%} of the tokens are not in the model's vocabulary. "
                "Check the text's language, and that it is segmented as the training text was."
            )
        return found
