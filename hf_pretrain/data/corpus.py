"""Raw text as token ids on disk, so that memory is set by the vocabulary and not by the amount of text."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._files import writing_to
from ..base.tokenization_base import ChunkEncoder, TextTokenizer
from ..errors import InputError
from .encoding import pieces

LINE_END = -1
_SPAN = 1 << 20


class _GrowingVocabulary(dict[str, int]):
    def __init__(self) -> None:
        self.words: list[str] = []

    def __missing__(self, word: str) -> int:
        self[word] = index = len(self.words)
        self.words.append(word)
        return index


class Corpus:
    """Indices into `words`, with `LINE_END` after each text, in a temporary file that goes when the object does.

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
        weakref.finalize(self, _remove, self._path, os.getpid())
        totals = np.zeros(1, np.int64)
        with writing_to(self._path), open(descriptor, "wb") as file:
            for span in spans:
                file.write(span.astype(np.int32, copy=False).data)
                previous, totals = totals, np.bincount(span + 1, minlength=len(words) + 1)
                totals[: len(previous)] += previous
        self.words = words
        self.spelt: Corpus | None = None
        self.counts = np.pad(totals[1:], (0, len(words) + 1 - len(totals)))
        self.lines = int(totals[0])
        self._length = int(totals.sum())

    @classmethod
    def scan(cls, texts: Iterable[str | list[str]], tokenizer: TextTokenizer) -> Self:
        """Read `texts` once by the tokenizer's rules, giving every distinct word an id, known to it or not.

        A list holds words that are already split, and is taken as it is.
        """
        if isinstance(texts, str):
            raise InputError("Expected many texts but got one string. Pass a list such as [text].")
        ids = _GrowingVocabulary()

        def spans() -> Iterator[NDArray[np.int32]]:
            encoder, pending, line_end = (
                ChunkEncoder(tokenizer, ids.__getitem__),
                bytearray(),
                array("i", [LINE_END]).tobytes(),
            )
            for text in texts:
                before = len(pending)
                if isinstance(text, list):
                    pending += array("i", map(ids.__getitem__, text)).tobytes()
                elif not text.isspace():
                    for piece in pieces(text):
                        pending += encoder.encode(piece)
                if len(pending) > before:
                    pending += line_end
                if len(pending) >= 4 * _SPAN:
                    yield np.frombuffer(pending, np.int32)
                    pending = bytearray()
            yield np.frombuffer(pending, np.int32)

        return cls(spans(), ids.words)

    @classmethod
    def from_texts(cls, texts: Iterable[str | list[str]], tokenizer: TextTokenizer) -> Self:
        """`texts` in the tokenizer's own ids. They are read once, so a generator will do."""
        return cls.scan(texts, tokenizer).in_vocabulary(tokenizer)

    def __len__(self) -> int:
        """Tokens and line ends."""
        return self._length

    @property
    def tokens(self) -> int:
        return self._length - self.lines

    def share_of(self, token_id: int | None) -> float:
        return 0.0 if token_id is None else float(self.counts[token_id] / self.tokens)

    def read(self, start: int, stop: int) -> NDArray[np.int32]:
        start, stop = int(start), min(int(stop), self._length)
        if stop <= start:
            return np.zeros(0, np.int32)
        return np.frombuffer(self._bytes(4 * start, 4 * (stop - start)), np.int32)

    def _bytes(self, offset: int, size: int) -> bytearray:
        # Opened anew each time, so that threads and forked loaders share no position.
        with open(self._path, "rb") as file:
            file.seek(offset)
            file.readinto(content := bytearray(size))
        return content

    def spans(self) -> Iterator[NDArray[np.int32]]:
        """The whole corpus, some whole lines at a time."""
        rest = np.zeros(0, np.int32)
        for start in range(0, self._length, _SPAN):
            span = np.concatenate([rest, self.read(start, start + _SPAN)])
            ends = np.flatnonzero(span == LINE_END)
            whole, rest = np.split(span, [ends[-1] + 1 if len(ends) else 0])
            yield whole

    def block_bounds(self, size: int) -> list[int]:
        """Cuts about `size` tokens apart. One falls inside a line only if that line runs on for 10,000 more."""
        bounds = [0]
        while (start := bounds[-1] + size) < self._length:
            ends = np.flatnonzero(self.read(start - 1, start + 10_000) == LINE_END)
            bounds.append(start + int(ends[0]) if len(ends) else start + 10_000)
        return bounds if bounds[-1] == self._length else [*bounds, self._length]

    def frequent_words(self, min_count: int) -> dict[str, int]:
        """Their counts, most frequent first; ties in the order in which they were first met."""
        order = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts >= min_count)]
        return {self.words[index]: int(self.counts[index]) for index in order}

    def in_vocabulary(self, tokenizer: TextTokenizer) -> Self:
        """The same text in the tokenizer's ids, with its unknown token, or pieces, for the words that it lacks."""
        # The extra last entry is where LINE_END indexes.
        pieces = [*tokenizer.look_up(self.words), [LINE_END]]
        new_ids, sizes = np.fromiter(chain.from_iterable(pieces), np.int32), np.fromiter(map(len, pieces), np.int64)
        ends, is_word_level = sizes.cumsum(), (sizes == 1).all()

        def convert(span: NDArray[np.int32]) -> NDArray[np.int32]:
            if is_word_level:
                return new_ids[span]
            shifts = np.repeat(ends[span] - sizes[span].cumsum(), sizes[span])
            return new_ids[np.arange(len(shifts)) + shifts]

        corpus = type(self)(map(convert, self.spans()), tokenizer.words)
        corpus.spelt = self if "char_ids" in tokenizer.model_input_names else None
        return corpus


def _remove(path: Path, owner: int) -> None:
    # Forked data loaders inherit the finalizer.
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
