"""Examples as model inputs, for our tokenizers and for any other that is backed by `tokenizers`."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

from transformers import BatchEncoding, TokenizersBackend

from ..base.losses import IGNORED
from ..base.tokenization_base import ChunkEncoder, TextTokenizer, WordTokenizer
from ..base.words import WordSplitter
from ..errors import InputError
from ..layers.windows import special_tokens_around, windows
from .examples import Example, texts_of
from .padding import has_choices, width_of

# A warning is due when more than this share of the tokens is unknown, in training and in use.
UNKNOWN_IN_TRAINING = 0.2
_UNKNOWN_IN_USE = 0.5
# Of a text with more characters than this, only as much is tokenized as it takes to fill the model.
_LONG_TEXT = 100_000
# That part has this many tokens, and `max_length` more, beyond those that are kept.
_SPARE_TOKENS = 100
# A huge text is split into words about this many characters at a time.
_PIECE = 1 << 20
# A model that keeps states for all its tokens would take gigabytes for a longer text.
_MOST_CHARACTERS = 5_000_000
# A message names a text by this many of its first characters.
_SHOWN_CHARACTERS = 40
# A model with one of these inputs reads a word's characters, so an unknown word is not lost on it.
_SPELLING_INPUTS = ("char_ids", "word_features", "subword_ids")
# The Unicode categories of punctuation, separators and control characters start with these letters.
_NON_WORD_CATEGORIES = ("P", "Z", "C")


def split_huge_text(text: str) -> Iterator[str]:
    """Yield a huge text in parts, cut at spaces, so that its words are never all in memory as strings."""
    start = 0
    end = text.find(" ", _PIECE)
    while end >= 0:
        yield text[start:end]
        start = end
        end = text.find(" ", start + _PIECE)
    yield text[start:]


def check_length(text: str) -> None:
    """Refuse a text for a model that keeps states for all its tokens, if those would take gigabytes."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"The text that starts {text[:_SHOWN_CHARACTERS]!r} has {len(text):,} characters, and this model reads "
            f"at most {_MOST_CHARACTERS:,} at once. Break it into lines."
        )


@dataclass
class Encoded:
    """Holds one example's model inputs. For a sentence of words, `word_ids` gives the word of each position."""

    inputs: dict[str, list[Any]]
    words: list[str] = field(default_factory=list)
    word_ids: list[int | None] = field(default_factory=list)
    text: str | None = None  # The raw text that the words were split from.
    window: int | None = None  # The most positions that the model reads at once, if there may be more.

    def __len__(self) -> int:
        return width_of(self.inputs)

    def first_positions(self) -> list[int | None]:
        """Return each word's first position, or None for a word that has no token."""
        first_positions = {}
        for position, word in enumerate(self.word_ids):
            if word not in first_positions:
                first_positions[word] = position
        return [first_positions.get(word) for word in range(len(self.words))]

    def in_windows(self) -> tuple[list["Encoded"], list[tuple[int, int]]]:
        """Return windows that fit the model, and for each position the window and the place that give its output."""
        size = self.window or len(self)
        try:
            layout = windows(len(self), size, special_tokens_around(self.word_ids))
        except ValueError as error:
            raise InputError(str(error)) from None
        parts = []
        for positions in layout.positions:
            inputs = {}
            for name, values in self.inputs.items():
                inputs[name] = [values[position] for position in positions]
            parts.append(Encoded(inputs))
        return parts, layout.sources

    def aligned_tags(self, tags: list[str], ids: dict[str, int]) -> list[int]:
        """Return a label for each position. A word's later subwords continue its span, so pipelines can group them."""
        first_positions = self.first_positions()
        labels = [IGNORED] * len(self.word_ids)
        for position, word in enumerate(self.word_ids):
            if word is None:
                continue
            tag = tags[word]
            if position != first_positions[word]:
                tag = re.sub("^B-", "I-", tag)
            if tag:
                labels[position] = ids.get(tag, IGNORED)
        return labels


class Encoder:
    """Tokenizes examples, and counts what had to be cut to `max_length` and what was unknown.

    Attributes:
        takes_any_length: Whether the model only looks words up, so that a huge text takes it little memory.
        cut: How many texts have been cut.
        tokens: How many tokens have been encoded.
        unknown: How many of those were the unknown token.
        chunks: A faster way to a text's ids, for a tokenizer that only looks words up.
    """

    def __init__(
        self, tokenizer: TokenizersBackend, max_length: int | None = None, takes_any_length: bool = False
    ) -> None:
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.takes_any_length = takes_any_length
        self.cut = 0
        self.tokens = 0
        self.unknown = 0
        self._call_tokenizer = tokenizer
        if isinstance(tokenizer, TextTokenizer):
            # A special token's name in a user's text is text.
            self._call_tokenizer = partial(tokenizer, split_special_tokens=True)
        self._spells = any(name in tokenizer.model_input_names for name in _SPELLING_INPUTS)
        self.chunks: ChunkEncoder | None = None
        if isinstance(tokenizer, WordTokenizer) and not self._spells and not _has_added_words(tokenizer):
            self.chunks = _chunk_encoder(tokenizer)

    def texts(self, examples: list[Example]) -> list[Encoded]:
        """Encode examples for a task on whole texts."""
        texts = [_whole_text(example) for example in examples]
        pairs = None
        if any("text_pair" in example for example in examples):
            pairs = [example.get("text_pair", "") for example in examples]
        if self.chunks is not None and pairs is None and self.max_length is None:
            encoded = self._look_up(texts, self.chunks)
        else:
            batch = self._tokenize_texts(texts, pairs)
            encoded = [Encoded(_inputs_of(batch, row)) for row in range(len(texts))]
        self._count_tokens(encoded)
        return encoded

    def sentences(self, examples: list[Example], whole: bool = False) -> list[Encoded]:
        """Encode examples for a task on words. A text is first split into words and punctuation marks.

        With `whole`, no sentence is cut short: the model is to read a long one in windows.
        """
        sentences = [self.words(example) for example in examples]
        visible_sentences = [_with_visible_blanks(words) for words in sentences]
        if whole:
            batch = self._call_tokenizer(visible_sentences, None, verbose=False, is_split_into_words=True)
            window = self.max_length
        else:
            batch = self._tokenize_and_cut(visible_sentences, None, is_split_into_words=True)
            window = None
        encoded = []
        for row, words in enumerate(sentences):
            text = _raw_text(examples[row])
            encoded.append(Encoded(_inputs_of(batch, row), words, batch.word_ids(row), text, window))
        self._count_tokens(encoded)
        return encoded

    def words(self, example: Example) -> list[str]:
        """Return an example's tokens, or else the words and punctuation marks of its text."""
        if "tokens" in example:
            return example["tokens"]
        return self.splitter(" ".join(texts_of(example)))

    @cached_property
    def splitter(self) -> WordSplitter:
        return WordSplitter(self.tokenizer, isinstance(self.tokenizer, WordTokenizer))

    def has_known_word(self, encoded: Encoded) -> bool:
        """Return whether the vocabulary has any of an example's words. Punctuation and special tokens do not count."""
        ids = encoded.inputs["input_ids"]
        if has_choices(encoded.inputs):
            return any(map(self.is_word, chain(*ids)))
        return any(map(self.is_word, ids))

    @cached_property
    def is_word(self) -> Callable[[int], bool]:
        """Return a function that tells the id of a word from that of a punctuation mark or a special token."""
        special_tokens = {
            *self.tokenizer.all_special_tokens,
            *self.tokenizer.get_added_vocab(),
            *getattr(self.tokenizer, "markers", ()),
        }

        @cache
        def is_word(token_id: int) -> bool:
            token = self.tokenizer.convert_ids_to_tokens(token_id)
            if token in special_tokens:
                return False
            text = self.tokenizer.convert_tokens_to_string([token])
            return any(not unicodedata.category(character).startswith(_NON_WORD_CATEGORIES) for character in text)

        return is_word

    def notices(self, is_training: bool = False) -> list[str]:
        """Return the warnings that are due for all that has been encoded."""
        notices = []
        if self.cut:
            notices.append(f"{self.cut:,} text(s) were cut to {self.max_length} tokens to fit the model.")
        tolerated_share = UNKNOWN_IN_TRAINING if is_training else _UNKNOWN_IN_USE
        if self.unknown > self.tokens * tolerated_share and not self._spells:
            notices.append(
                f"{self.unknown / self.tokens:.0%} of the tokens are not in the model's vocabulary. "
                "Check the text's language, and that it is segmented as the training text was."
            )
        return notices

    def _look_up(self, texts: list[str], chunks: ChunkEncoder) -> list[Encoded]:
        """Encode texts by looking up their chunks, without calling the tokenizer on each text."""
        opening_ids = self.tokenizer("")["input_ids"]
        encoded = []
        for text in texts:
            id_bytes = b"".join(map(chunks.encode, split_huge_text(text)))
            ids = opening_ids + array("i", id_bytes).tolist()
            encoded.append(Encoded({"input_ids": ids}))
        return encoded

    def _tokenize_texts(self, texts: list[str], pairs: list[str] | None) -> BatchEncoding:
        """Tokenize as much of each text as the model can read."""
        if self.max_length:
            texts = [self._needed_part(text) for text in texts]
            if pairs:
                pairs = [self._needed_part(text) for text in pairs]
        return self._tokenize_and_cut(texts, pairs)

    def _tokenize_and_cut(
        self, texts: list[str] | list[list[str]], pairs: list[str] | None, **options: bool
    ) -> BatchEncoding:
        """Tokenize to at most `max_length` tokens, and count the texts that had more."""
        batch = self._call_tokenizer(texts, pairs, verbose=False, **options)
        if not self.max_length:
            return batch
        n_too_long = sum(1 for ids in batch["input_ids"] if len(ids) > self.max_length)
        if not n_too_long:
            return batch
        self.cut += n_too_long
        return self._call_tokenizer(texts, pairs, truncation=True, max_length=self.max_length, **options)

    def _needed_part(self, text: str) -> str:
        """Return enough of a huge text to fill the model. Tokenizing takes some 200 bytes for each character."""
        # With tokens to spare, the word that was cut in two is not among those that are kept.
        enough_tokens = 2 * (self.max_length or 0) + _SPARE_TOKENS
        keeps_end = self.tokenizer.truncation_side == "left"
        size = _LONG_TEXT
        while size < len(text):
            part = text[-size:] if keeps_end else text[:size]
            ids = self._call_tokenizer(part, verbose=False)["input_ids"]
            if len(ids) > enough_tokens:
                return part
            size *= 2
        return text

    def _count_tokens(self, encoded: list[Encoded]) -> None:
        unknown_id = self.tokenizer.unk_token_id
        self.tokens += sum(map(len, encoded))
        self.unknown += sum(example.inputs["input_ids"].count(unknown_id) for example in encoded)


def _has_added_words(tokenizer: TokenizersBackend) -> bool:
    """Return whether tokens other than the special ones have been added to a tokenizer."""
    return not set(tokenizer.get_added_vocab()) <= set(tokenizer.all_special_tokens)


def _chunk_encoder(tokenizer: WordTokenizer) -> ChunkEncoder:
    # `get_vocab` would copy millions of imported words.
    token_to_id = tokenizer.backend_tokenizer.token_to_id
    unknown_id = tokenizer.unk_token_id

    def id_of(word: str) -> int:
        token_id = token_to_id(word)
        return unknown_id if token_id is None else token_id

    return ChunkEncoder(tokenizer, id_of)


def _whole_text(example: Example) -> str:
    """Return an example's text, or else its tokens with spaces between them."""
    if "text" in example:
        return example["text"]
    return " ".join(example["tokens"])


def _raw_text(example: Example) -> str | None:
    """Return the text that an example's words are split from, or None if it came as tokens alone."""
    if "tokens" in example:
        return example.get("text")
    return " ".join(texts_of(example))


def _with_visible_blanks(words: list[str]) -> list[str]:
    """Return the words with a mark for each that is white space alone, which would get no token and so no result."""
    return [word if word.strip() else "\ufffd" for word in words]


def _inputs_of(batch: BatchEncoding, row: int) -> dict[str, list[int]]:
    """Return one row's inputs, without the attention mask, which padding adds."""
    return {name: values[row] for name, values in batch.items() if name != "attention_mask"}
