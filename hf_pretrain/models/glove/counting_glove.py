"""The co-occurrence matrix X, counted a piece of the text at a time and kept on disk.

X is symmetric, so only the cells with context <= word are stored. They lie tile after tile, and shuffled within each,
so that the vectors which a stretch of them updates stay in the processor's cache.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np
from numpy.typing import NDArray

from ..._compiling import compiled
from ..._files import writing_to
from ..._progress import progress
from ...data.corpus import LINE_END, Corpus
from ...data.examples import batched

CELL = np.dtype([("word", np.int32), ("context", np.int32), ("count", np.float32)])
Cells = NDArray[np.void]
Integers = NDArray[np.signedinteger]
Span = tuple[int, int]  # Where a stretch of cells starts and stops.
TILE = 128  # The side of a tile, in words. A band is a row of tiles.
PIECE = 1 << 22  # Tokens that each thread counts in memory.
_PIECES_PER_MERGE = 16
_BANDS_PER_THREAD = 4  # Merged bands that wait in memory to be written.
_SEED_LIMIT = 2**32


class _CellFile:
    """This temporary file has no name, so nothing is left of it however the process ends. Threads may share it."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self.length = 0

    def append(self, cells: Cells) -> Span:
        """Write the cells at the end, and return where they lie."""
        with self._lock, writing_to(Path(gettempdir())):
            start = self.length
            self._file.seek(start * CELL.itemsize)
            self._file.write(cells.view(np.uint8).data)
            self.length += len(cells)
        return start, start + len(cells)

    def read(self, spans: Sequence[Span]) -> Cells:
        """Return the cells of these spans, one span after another."""
        cells = np.empty(sum(stop - start for start, stop in spans), CELL)
        filled = 0
        with self._lock:
            for start, stop in spans:
                end = filled + stop - start
                self._file.seek(start * CELL.itemsize)
                self._file.readinto(cells[filled:end].view(np.uint8).data)
                filled = end
        return cells

    def close(self) -> None:
        self._file.close()

    __del__ = close


@compiled(nogil=True)
def _occurrences(ids: Integers, vocab_size: int) -> tuple[Integers, Integers]:
    """Return the positions sorted by their word, and where each word's positions start."""
    # A counting sort. The counts lie two places on, so that placing the positions moves each start to its own place.
    starts = np.zeros(vocab_size + 2, np.int64)
    for word in ids:
        if word >= 0:
            starts[word + 2] += 1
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
    ids: Integers,
    first_new: int,
    positions: Integers,
    starts: Integers,
    low: int,
    window: int,
    totals: NDArray[np.float64],
) -> Cells:
    """Return the cells of the `TILE` words from `low`. Pairs that lie wholly before `first_new` are the last piece's.

    `totals` has a zero for each word and a spare one at the end, and is left that way.
    """
    high = min(low + TILE, len(starts) - 1)
    max_cells = min((starts[high] - starts[low]) * 2 * window, TILE * high)
    cells = np.empty(max_cells, CELL)
    n_cells = 0
    contexts = np.empty(high + 2, np.int32)  # Those that one word has met.
    weights = 1 / np.arange(1, window + 1)
    spare = len(totals) - 1
    for word in range(low, high):
        n_contexts = 0
        for position in positions[starts[word] : starts[word + 1]]:
            for direction in (-1, 1):
                for distance in range(1, window + 1):
                    other = position + direction * distance
                    if ids[other] == LINE_END:
                        break
                    # Without a branch: whatever is not counted here goes to the spare total,
                    # and a context that was met before is overwritten by the next.
                    context = ids[other] if ids[other] <= word and max(other, position) >= first_new else spare
                    contexts[n_contexts] = context
                    n_contexts += int(totals[context] == 0)
                    totals[context] += weights[distance - 1]
        for context in contexts[:n_contexts]:
            if context <= word:
                cells[n_cells].word = word
                cells[n_cells].context = context
                cells[n_cells].count = totals[context]
                n_cells += 1
            totals[context] = 0
    return cells[:n_cells]


@compiled(nogil=True)
def _merged_tiles(cells: Cells, low: int, seed: int) -> Cells:
    """Add up the pieces' cells of the band from `low`, and return them tile after tile. This overwrites `cells`."""
    n_tiles = low // TILE + 1
    # A counting sort, as in `_occurrences`.
    starts = np.zeros(n_tiles + 2, np.int64)
    for cell in cells:
        starts[cell.context // TILE + 2] += 1
    starts = np.cumsum(starts)
    by_tile = np.empty_like(cells)
    for cell in cells:
        by_tile[starts[cell.context // TILE + 1]] = cell
        starts[cell.context // TILE + 1] += 1

    np.random.seed(seed)
    places = np.full((TILE, TILE), -1, np.int64)  # Where in `cells` each of a tile's cells has been put.
    n_cells = 0
    for tile in range(n_tiles):
        tile_start = n_cells
        for cell in by_tile[starts[tile] : starts[tile + 1]]:
            place = places[cell.word - low, cell.context % TILE]
            if place >= tile_start:
                cells[place].count += cell.count
            else:
                places[cell.word - low, cell.context % TILE] = n_cells
                cells[n_cells] = cell
                n_cells += 1
        # Shuffle the tile.
        for index in range(n_cells - 1, tile_start, -1):
            other = tile_start + int(np.random.random() * (index - tile_start + 1))
            by_tile[0] = cells[index]  # Already read, so it can hold the cell that is being swapped.
            cells[index] = cells[other]
            cells[other] = by_tile[0]
    return cells[:n_cells]


def _pieces(corpus: Corpus, window: int, skipped: Sequence[int]) -> Iterator[tuple[Integers, int]]:
    """Yield each piece's ids between line ends, and where its new ids start: before that is the last piece's end."""
    tail = np.zeros(0, np.int32)
    for start in range(0, len(corpus), PIECE):
        ids = corpus.read(start, start + PIECE)
        ids = np.concatenate([tail, ids[~np.isin(ids, skipped)]])
        yield np.pad(ids, 1, constant_values=LINE_END), 1 + len(tail)
        tail = ids[-window:]


def _count_piece(piece: tuple[Integers, int], vocab_size: int, window: int, file: _CellFile) -> Integers:
    """Write a piece's cells to `file`, and return the (bands, 2) spans in which they lie."""
    ids, first_new = piece
    totals = np.zeros(vocab_size + 1)
    positions, starts = _occurrences(ids, vocab_size)
    spans = []
    for low in range(0, vocab_size, TILE):
        cells = _count_band(ids, first_new, positions, starts, low, window, totals)
        spans.append(file.append(cells))
    return np.array(spans)


def _merge_band(band: int, spans_by_piece: list[Integers], file: _CellFile, seed: int) -> Cells:
    """Return one band's cells, added up over all the pieces in `file`."""
    band_seed = (seed + band) % _SEED_LIMIT
    merged = np.zeros(0, CELL)
    for spans in batched((piece[band] for piece in spans_by_piece), _PIECES_PER_MERGE):
        cells = np.concatenate([merged, file.read(spans)])
        merged = _merged_tiles(cells, band * TILE, band_seed)
    return merged


class Cooccurrences:
    """These are the cells of a corpus. Memory is set by the vocabulary and `PIECE`, and not by the amount of text."""

    def __init__(self, corpus: Corpus, size: int, window: int, skipped: Sequence[int], threads: int, seed: int) -> None:
        self._file = _CellFile()
        unmerged = _CellFile()
        spans_by_piece: list[Integers] = []
        count = partial(_count_piece, vocab_size=size, window=window, file=unmerged)
        merge = partial(_merge_band, spans_by_piece=spans_by_piece, file=unmerged, seed=seed)
        n_bands = math.ceil(size / TILE)
        with ThreadPoolExecutor(threads) as pool, progress(None, "Counting", "tokens", total=len(corpus)) as bar:
            for pieces in batched(_pieces(corpus, window, skipped), threads):
                spans_by_piece.extend(pool.map(count, pieces))
                bar.update(min(PIECE * threads, len(corpus) - bar.n))
            for bands in batched(range(n_bands), _BANDS_PER_THREAD * threads):
                for cells in pool.map(merge, bands):
                    self._file.append(cells)
        unmerged.close()

    def __len__(self) -> int:
        return self._file.length

    def read(self, spans: Sequence[Span]) -> Cells:
        """Return the cells of these spans, one span after another."""
        return self._file.read(spans)
