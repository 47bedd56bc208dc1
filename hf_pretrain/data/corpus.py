"""Raw text as token ids on disk, so that memory is set by the vocabulary and not by the amount of text."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import NDArray

from .._files import writing_to
from ..base.spelling import SpellingTokenizer
from ..base.tokenization_base import ChunkEncoder, TextTokenizer, WordTokenizer
from ..errors import InputError
from .encoding import split_huge_text

if TYPE_CHECKING:
    from .bulk_tokens import BulkEncoder

Text = str | list[str]

LINE_END = -1
_GROUP_LENGTH = 1 << 20  # About this many characters are tokenized at once.
_GROUPS_BEFORE_BULK = 4  # Less text does not repay starting numba.
# About this many ids are in memory at once.
_IDS_PER_SPAN = 1 << 20
_BYTES_PER_ID = np.dtype(np.int32).itemsize
# A block runs on by at most this many tokens to reach the end of a line.
_MAX_BLOCK_OVERRUN = 10_000


class _GrowingVocabulary(dict[str, int]):
    """Gives a word the next id when it is first looked up."""

    def __init__(self) -> None:
        self.words: list[str] = []

    def __missing__(self, word: str) -> int:
        word_id = len(self.words)
        self[word] = word_id
        self.words.append(word)
        return word_id


class Corpus:
    """Keeps indices into `words`, with `LINE_END` after each text, in a temporary file that goes when the object does.

    Args:
        spans: Arrays of ids. `from_texts` makes them from text.
        words: The string of each id. It may grow while `spans` is being read.

    Attributes:
        counts: How often each id occurs.
        lines: The number of texts that held a token.
        spelt: For a model that reads characters, the same positions with no word replaced by the unknown token.

    Examples:
        ```python
        corpus = hf_pretrain.Corpus.from_texts(["The film was great.", "We hated it."], tokenizer)
        ```
    """

    def __init__(self, spans: Iterable[NDArray[np.int32]], words: list[str]) -> None:
        descriptor, name = tempfile.mkstemp(prefix="hf-pretrain-", suffix=".ids")
        self._path = Path(name)
        weakref.finalize(self, _remove_file, self._path, os.getpid())
        # `LINE_END` is counted at index 0, and each id one place up.
        totals = np.zeros(1, np.int64)
        with writing_to(self._path), open(descriptor, "wb") as file:
            for span in spans:
                file.write(span.astype(np.int32, copy=False).data)
                # The vocabulary may have grown, so the old totals go into the new, longer array.
                new_totals = np.bincount(span + 1, minlength=len(words) + 1)
                new_totals[: len(totals)] += totals
                totals = new_totals
        word_counts = totals[1:]
        self.words = words
        self.spelt: Corpus | None = None
        self.counts = np.pad(word_counts, (0, len(words) - len(word_counts)))
        self.lines = int(totals[0])
        self._length = int(totals.sum())

    @classmethod
    def scan(cls, texts: Iterable[Text], tokenizer: TextTokenizer) -> Self:
        """Read `texts` once by the tokenizer's rules, giving every distinct word an id, known to it or not.

        A list holds words that are already split, and is taken as it is.
        """
        if isinstance(texts, str):
            raise InputError("Expected many texts but got one string. Pass a list such as [text].")
        vocabulary = _GrowingVocabulary()
        return cls(_scanned_spans(texts, tokenizer, vocabulary), vocabulary.words)

    @classmethod
    def from_texts(cls, texts: Iterable[Text], tokenizer: TextTokenizer) -> Self:
        """Return `texts` in the tokenizer's own ids. They are read once, so a generator will do."""
        return cls.scan(texts, tokenizer).in_vocabulary(tokenizer)

    def __len__(self) -> int:
        """Return the number of tokens and line ends."""
        return self._length

    @property
    def tokens(self) -> int:
        """Return the number of tokens, without the line ends."""
        return self._length - self.lines

    def share_of(self, token_id: int | None) -> float:
        """Return the share of the tokens that have this id."""
        if token_id is None:
            return 0.0
        return float(self.counts[token_id] / self.tokens)

    def read(self, start: int, stop: int) -> NDArray[np.int32]:
        """Return the ids from position `start` up to `stop`, or to the end of the corpus if that comes first."""
        start = int(start)
        stop = min(int(stop), self._length)
        if stop <= start:
            return np.zeros(0, np.int32)
        content = bytearray(_BYTES_PER_ID * (stop - start))
        # Opened anew each time, so that threads and forked loaders share no position.
        with open(self._path, "rb") as file:
            file.seek(_BYTES_PER_ID * start)
            file.readinto(content)
        return np.frombuffer(content, np.int32)

    def spans(self) -> Iterator[NDArray[np.int32]]:
        """Yield the whole corpus, some whole lines at a time."""
        unfinished_line = np.zeros(0, np.int32)
        for start in range(0, self._length, _IDS_PER_SPAN):
            span = np.concatenate([unfinished_line, self.read(start, start + _IDS_PER_SPAN)])
            line_ends = np.flatnonzero(span == LINE_END)
            cut = 0
            if len(line_ends):
                cut = line_ends[-1] + 1
            unfinished_line = span[cut:]
            yield span[:cut]

    def block_bounds(self, size: int) -> list[int]:
        """Return cuts about `size` tokens apart. One falls inside a line only if that line runs on for 10,000 more."""
        bounds = [0]
        while bounds[-1] + size < self._length:
            bounds.append(self._next_line_start(bounds[-1] + size))
        if bounds[-1] != self._length:
            bounds.append(self._length)
        return bounds

    def frequent_words(self, min_count: int) -> dict[str, int]:
        """Return the counts of the words that reach `min_count`, most frequent first, and ties as they were met."""
        by_falling_count = np.argsort(-self.counts, kind="stable")
        n_frequent = np.count_nonzero(self.counts >= min_count)
        return {self.words[word_id]: int(self.counts[word_id]) for word_id in by_falling_count[:n_frequent]}

    def in_vocabulary(self, tokenizer: TextTokenizer) -> Self:
        """Return the same text in the tokenizer's ids, with its unknown token, or subwords, for words that it lacks."""
        conversion = _IdConversion(tokenizer.look_up(self.words))
        corpus = type(self)(map(conversion.convert, self.spans()), tokenizer.words)
        if "char_ids" in tokenizer.model_input_names:
            corpus.spelt = self
        return corpus

    def _next_line_start(self, position: int) -> int:
        """Return the first start of a line from `position` on, or the limit of a block's overrun if that is sooner."""
        limit = position + _MAX_BLOCK_OVERRUN
        # Reading from one before finds a line that starts at `position` itself.
        line_ends = np.flatnonzero(self.read(position - 1, limit) == LINE_END)
        if len(line_ends) == 0:
            return limit
        return position + int(line_ends[0])


class _IdConversion:
    """Replaces each of a corpus's ids by the one or several that a tokenizer has for its word."""

    def __init__(self, ids_by_word: Iterable[Sequence[int]]) -> None:
        # The extra last entry is where LINE_END indexes.
        entries = [*ids_by_word, [LINE_END]]
        self._new_ids = np.fromiter(chain.from_iterable(entries), np.int32)  # All the entries, end to end.
        self._sizes = np.fromiter(map(len, entries), np.int64)
        self._ends = self._sizes.cumsum()
        self._is_one_to_one = (self._sizes == 1).all()

    def convert(self, span: NDArray[np.int32]) -> NDArray[np.int32]:
        if self._is_one_to_one:
            return self._new_ids[span]
        sizes = self._sizes[span]
        # Each word's ids lie this much further on in `_new_ids` than in the result.
        word_shifts = self._ends[span] - sizes.cumsum()  # (words,)
        shifts = np.repeat(word_shifts, sizes)  # (new ids,)
        return self._new_ids[np.arange(len(shifts)) + shifts]


def _scanned_spans(
    texts: Iterable[Text], tokenizer: TextTokenizer, vocabulary: _GrowingVocabulary
) -> Iterator[NDArray[np.int32]]:
    """Yield the ids of the texts, many at a time, with `LINE_END` after each text that holds a token."""
    encoder = ChunkEncoder(tokenizer, vocabulary.__getitem__)
    groups = _groups(texts)
    for group in islice(groups, _GROUPS_BEFORE_BULK):
        yield _one_by_one(group, encoder, vocabulary)
    bulk_encoder = None
    # One group is encoded while the next is read. A single thread meets the words in their order.
    with ThreadPoolExecutor(1) as thread:
        pending: list[Future[NDArray[np.int32]]] = []
        for group in groups:
            bulk_encoder = bulk_encoder or _bulk_encoder(tokenizer, encoder)
            if bulk_encoder is None or any(isinstance(text, list) or len(text) > _GROUP_LENGTH for text in group):
                pending.append(thread.submit(_one_by_one, group, encoder, vocabulary))
            else:
                pending.append(thread.submit(_in_bulk, cast(list[str], group), bulk_encoder))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from map(Future.result, pending)


def _in_bulk(texts: list[str], encoder: "BulkEncoder") -> NDArray[np.int32]:
    ids, ends = encoder(texts)
    has_tokens = np.diff(ends, prepend=0) > 0
    return np.insert(ids, ends[has_tokens], LINE_END)


def _groups(texts: Iterable[Text]) -> Iterator[list[Text]]:
    """Yield the texts in groups of about `_GROUP_LENGTH` characters."""
    group = []
    length = 0
    for text in texts:
        group.append(text)
        length += len(text) + 1
        if length >= _GROUP_LENGTH:
            yield group
            group = []
            length = 0
    if group:
        yield group


def _bulk_encoder(tokenizer: TextTokenizer, encoder: ChunkEncoder) -> "BulkEncoder | None":
    """Return the compiled way to the same ids, if the tokenizer only looks up the words between spaces."""
    is_plain = isinstance(tokenizer, WordTokenizer) and not isinstance(tokenizer, SpellingTokenizer)
    if not (is_plain and tokenizer.splits_at_spaces):
        return None
    from .bulk_tokens import BulkEncoder  # numba is slow to import.

    return BulkEncoder(tokenizer, encoder)


def _one_by_one(texts: list[Text], encoder: ChunkEncoder, vocabulary: _GrowingVocabulary) -> NDArray[np.int32]:
    line_end = array("i", [LINE_END]).tobytes()
    ids = bytearray()
    for text in texts:
        size_before = len(ids)
        if isinstance(text, list):
            ids += array("i", map(vocabulary.__getitem__, text)).tobytes()
        elif not text.isspace():
            for part in split_huge_text(text):
                ids += encoder.encode(part)
        if len(ids) > size_before:
            ids += line_end
    return np.frombuffer(ids, np.int32)


def _remove_file(path: Path, owner_pid: int) -> None:
    # Forked data loaders inherit the finalizer.
    if os.getpid() == owner_pid:
        path.unlink(missing_ok=True)
