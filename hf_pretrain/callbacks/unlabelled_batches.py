"""The unlabelled batches of Cross-View Training, in an order that a resumed run finds again."""

from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any, Protocol

import numpy as np
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from ..errors import InputError

# The rows of this many batches are sorted by length together, so that a batch needs little padding.
_BATCHES_PER_POOL = 20

# A text, a list of words, or a mapping with `text`, `tokens` or the tokenizer's outputs.
Row = str | list[str] | Mapping[str, Any]
_Inputs = dict[str, list[Any]]

_EMPTY = "The unlabelled data is empty. Give a list or a dataset that holds some text."


class Process(Protocol):
    """This says which share of the rows a process gets, and in which order."""

    @property
    def seed(self) -> int: ...

    @property
    def process_index(self) -> int: ...

    @property
    def world_size(self) -> int: ...


def share_of_rows(rows: Any, most: int, process: Process) -> list[Row]:
    """Return at most so many rows for one process, none of them twice: random ones, or the first of a stream."""
    wanted = most * process.world_size
    if can_be_indexed(rows):
        order = np.random.default_rng([process.seed, 0]).permutation(len(rows))
        first = [rows[int(index)] for index in order[:wanted]]
    else:
        first = list(islice(rows, wanted))
    if not first:
        raise InputError(_EMPTY)
    return first[process.process_index :: process.world_size] or first


class UnlabelledBatches:
    """Gives one process an endless series of batches, any of which can be found again from its number."""

    def __init__(
        self,
        rows: Any,
        tokenizer: PreTrainedTokenizerBase | None,
        batch_size: int,
        max_length: int,
        process: Process,
    ) -> None:
        self._rows = rows
        self._tokenizer = tokenizer
        self._batch_size = batch_size
        self._max_length = max_length
        self._seed = process.seed
        self._is_indexed = can_be_indexed(rows)
        # A key is a row's index, so that skipping it reads nothing, or a stream's row itself. Processes take turns.
        self._keys = islice(self._endless_keys(), process.process_index, None, process.world_size)
        self._pool_number = -1
        self._pool: list[list[_Inputs]] = []

    def __getitem__(self, number: int) -> list[_Inputs]:
        """Return the batch with this number, which must not be lower than the last one asked for."""
        pool_number, index = divmod(number, _BATCHES_PER_POOL)
        if pool_number != self._pool_number:
            self._pool = self._read_pool(pool_number)
            self._pool_number = pool_number
        return self._pool[index]

    def _read_pool(self, pool_number: int) -> list[list[_Inputs]]:
        """Read on to a pool, and return its batches in a random order. Each has rows of about one length."""
        pool_size = self._batch_size * _BATCHES_PER_POOL
        # The last number sets these draws apart from those that shuffle an epoch.
        rng = np.random.default_rng([self._seed, pool_number, 1])
        n_skipped = (pool_number - self._pool_number - 1) * pool_size
        windows = []
        for key in islice(self._keys, n_skipped, n_skipped + pool_size):
            inputs = self._tokenized(self._row_of(key))
            windows.append(self._random_window(inputs, rng))
        windows.sort(key=lambda window: len(window["input_ids"]))
        starts = rng.permutation(range(0, pool_size, self._batch_size))
        return [windows[start : start + self._batch_size] for start in starts]

    def _endless_keys(self) -> Iterator[int | Row]:
        """Yield the keys of one epoch after another."""
        for epoch in count():
            is_empty = True
            for key in self._keys_of_epoch(epoch):
                is_empty = False
                yield key
            if is_empty:
                raise InputError(_EMPTY)

    def _keys_of_epoch(self, epoch: int) -> Iterator[int | Row]:
        """Return shuffled indices, or the rows of a stream in their order."""
        if hasattr(self._rows, "set_epoch"):
            self._rows.set_epoch(epoch)
        if not self._is_indexed:
            return iter(self._rows)
        rng = np.random.default_rng([self._seed, epoch])
        return map(int, rng.permutation(len(self._rows)))

    def _row_of(self, key: Any) -> Row:
        if self._is_indexed:
            return self._rows[key]
        return key

    def _tokenized(self, row: Row) -> Mapping[str, Any]:
        """Return the tokenizer's outputs for a row, which may hold them already."""
        if isinstance(row, Mapping) and "input_ids" not in row:
            row = text_or_words(row)
        if isinstance(row, Mapping):
            return row
        if self._tokenizer is None:
            raise InputError("To read raw text, the Trainer needs processing_class=tokenizer.")
        batch = self._tokenizer([row], is_split_into_words=not isinstance(row, str))
        return {name: values[0] for name, values in batch.items()}

    def _random_window(self, inputs: Mapping[str, Any], rng: np.random.Generator) -> _Inputs:
        """Return at most `max_length` positions of the inputs. A long text gives another window each time."""
        last_start = max(len(inputs["input_ids"]) - self._max_length, 0)
        start = rng.integers(last_start + 1)
        stop = start + self._max_length
        # Labels are never read.
        return {name: list(inputs[name][start:stop]) for name in ("input_ids", "char_ids")}


def can_be_indexed(rows: object) -> bool:
    return hasattr(rows, "__len__") and hasattr(rows, "__getitem__") and not isinstance(rows, IterableDataset)


def text_or_words(row: Mapping[str, Any]) -> str | list[str]:
    if "tokens" in row:
        return row["tokens"]
    if "text" in row:
        return row["text"]
    raise InputError(f"An unlabelled row needs `text`, `tokens` or `input_ids`, and has {list(row)}.")
