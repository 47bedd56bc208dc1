"""The co-occurrence matrix X, counted a piece of the text at a time and kept on disk.

X is symmetric, so only the cells with context <= word are stored. They lie tile after tile, and shuffled within each,
so that the vectors which a stretch of them updates stay in the processor's cache.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._compiling import compiled
from ..._files import writing_to
from ..._progress import progress
from ...data.corpus import LINE_END, Corpus
from ...data.examples import batched

CELL = np.dtype([("word", np.int32), ("context", np.int32), ("count", np.float32)])
Cells = NDArray[Any]
Integers = NDArray[Any]
TILE = 128
PIECE = 1 << 22  # Tokens that each thread counts in memory.


class _CellFile:
    """A temporary file that has no name, so nothing is left of it however the process ends. Threads may share it."""

    def __init__(self) -> None:
        self._file, self._lock, self.length = TemporaryFile(), threading.Lock(), 0  # noqa: SIM115

    def append(self, cells: Cells) -> int:
        """Returns where they start."""
        with self._lock, writing_to(Path(gettempdir())):
            self._file.seek((start := self.length) * CELL.itemsize)
            self._file.write(cells.view(np.uint8).data)
            self.length += len(cells)
        return start

    def read(self, spans: Sequence[tuple[int, int]]) -> Cells:
        cells, filled = np.empty(sum(stop - start for start, stop in spans), CELL), 0
        with self._lock:
            for start, stop in spans:
                self._file.seek(start * CELL.itemsize)
                self._file.readinto(cells[filled : (filled := filled + stop - start)].view(np.uint8).data)
        return cells

    def close(self) -> None:
        self._file.close()

    __del__ = close


@compiled(nogil=True)
def _occurrences(ids: Integers, size: int) -> tuple[Integers, Integers]:
    """The positions sorted by their word, and where each word's start."""
    starts = np.zeros(size + 2, np.int64)
    for word in ids:
        starts[word + 2] += word >= 0
    starts = np.cumsum(starts)
    positions = np.empty(starts[-1], np.int32)
    for position in range(len(ids)):
        word = ids[position]
        if word >= 0:
            positions[starts[word + 1]] = position
            starts[word + 1] += 1
    return positions, starts[:-1]


@compiled(nogil=True)
def _count_band(
    ids: Integers, first: int, positions: Integers, starts: Integers, low: int, window: int, totals: NDArray[np.float64]
) -> Cells:
    """The cells of the `TILE` words from `low`. Pairs that lie wholly before `first` are the last piece's."""
    high = min(low + TILE, len(starts) - 1)
    most = min((starts[high] - starts[low]) * 2 * window, TILE * high)
    cells, count = np.empty(most, CELL), 0
    touched, weights = np.empty(high + 2, np.int32), 1 / np.arange(1, window + 1)
    for word in range(low, high):
        found = 0
        for position in positions[starts[word] : starts[word + 1]]:
            for step in (-1, 1):
                for distance in range(1, window + 1):
                    at = position + step * distance
                    if ids[at] == LINE_END:
                        break
                    # Without a branch: whatever is not counted here goes to the spare total at the end.
                    context = ids[at] if ids[at] <= word and max(at, position) >= first else len(totals) - 1
                    touched[found] = context
                    found += totals[context] == 0
                    totals[context] += weights[distance - 1]
        for context in touched[:found]:
            if context <= word:
                cells[count].word, cells[count].context, cells[count].count = word, context, totals[context]
                count += 1
            totals[context] = 0
    return cells[:count]


@compiled(nogil=True)
def _merged_tiles(cells: Cells, low: int, seed: int) -> Cells:
    """Adds up the pieces' cells of one band, and lays them out tile after tile."""
    starts = np.zeros(low // TILE + 3, np.int64)
    for cell in cells:
        starts[cell.context // TILE + 2] += 1
    starts, by_tile = np.cumsum(starts), np.empty_like(cells)
    for cell in cells:
        by_tile[starts[cell.context // TILE + 1]] = cell
        starts[cell.context // TILE + 1] += 1
    np.random.seed(seed)
    places, count = np.full((TILE, TILE), -1, np.int64), 0
    for tile in range(low // TILE + 1):
        begin = count
        for cell in by_tile[starts[tile] : starts[tile + 1]]:
            place = places[cell.word - low, cell.context % TILE]
            if place >= begin:
                cells[place].count += cell.count
            else:
                places[cell.word - low, cell.context % TILE] = count
                cells[count] = cell
                count += 1
        for index in range(count - 1, begin, -1):
            other = begin + int(np.random.random() * (index - begin + 1))
            by_tile[0] = cells[index]  # Already read, so it can hold the cell that is being swapped.
            cells[index] = cells[other]
            cells[other] = by_tile[0]
    return cells[:count]


def _pieces(corpus: Corpus, window: int, skipped: Sequence[int]) -> Iterator[tuple[Integers, int]]:
    """Ids between line ends, and where the new ones start: before that is the end of the last piece."""
    tail = np.zeros(0, np.int32)
    for start in range(0, len(corpus), PIECE):
        ids = corpus.read(start, start + PIECE)
        ids = np.concatenate([tail, ids[~np.isin(ids, skipped)]])
        yield np.pad(ids, 1, constant_values=LINE_END), 1 + len(tail)
        tail = ids[-window:]


class Cooccurrences:
    """Memory is set by the vocabulary and `PIECE`, and not by the amount of text."""

    def __init__(self, corpus: Corpus, size: int, window: int, skipped: Sequence[int], threads: int, seed: int) -> None:
        self._file, runs, bands = _CellFile(), _CellFile(), range(0, size, TILE)

        def count(piece: tuple[Integers, int]) -> list[tuple[int, int]]:
            (ids, first), totals = piece, np.zeros(size + 1)
            positions, starts = _occurrences(ids, size)
            found = (_count_band(ids, first, positions, starts, low, window, totals) for low in bands)
            return [(start := runs.append(cells), start + len(cells)) for cells in found]

        def merge(band: int) -> Cells:
            merged = np.zeros(0, CELL)
            for some in batched((piece[band] for piece in spans), 16):
                merged = _merged_tiles(np.concatenate([merged, runs.read(some)]), bands[band], (seed + band) % 2**32)
            return merged

        with ThreadPoolExecutor(threads) as pool, progress(None, "Counting", "tokens", total=len(corpus)) as bar:
            spans: list[Integers] = []  # For each piece, where each band's cells lie in `runs`.
            for pieces in batched(_pieces(corpus, window, skipped), threads):
                spans += map(np.array, pool.map(count, pieces))
                bar.update(min(PIECE * threads, len(corpus) - bar.n))
            for some in batched(range(len(bands)), 4 * threads):
                for cells in pool.map(merge, some):
                    self._file.append(cells)
        runs.close()

    def __len__(self) -> int:
        return self._file.length

    def read(self, spans: Sequence[tuple[int, int]]) -> Cells:
        return self._file.read(spans)
