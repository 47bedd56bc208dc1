"""The data of a comparison: what is trained on, what chooses the winner, and what only scores."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np

from .._progress import progress
from ..data.copies import text_key
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText, fingerprint
from ..data.labelled import split_sample
from ..data.records import Columns
from ..data.sources import NamedData, describe
from ..errors import InputError
from ..evaluation.folds import hold_out
from ..evaluation.near_copies import warn_of_near_copies
from ..tasks.base import Task
from ..workflows.inputs import is_also_unlabeled, raw_examples

_MOST_HELD_OUT, _FEWEST_SCORED = 1000, 200


def _key(example: Example) -> int:
    return hash(text_key(example))  # Far smaller than the raw text.


def count_characters(examples: Iterable[Example]) -> int:
    return sum(len(text) for example in examples for text in texts_of(example))


def sample_of_size(examples: list[Example], characters: float) -> list[Example]:
    """A stratified sample of about this much text, or all of it."""
    shuffled = split_sample(examples, len(examples), 0)[0]
    totals = accumulate(count_characters([example]) for example in shuffled)
    count = max(sum(total <= characters for total in totals), _FEWEST_SCORED)
    return examples if count >= len(examples) else shuffled[:count]


@dataclass
class TextPool:
    """The unlabelled text and the training texts, read afresh for each method."""

    given: Callable[[], Iterable[Example]]
    pool: list[Example]
    name: str
    stride: int = 1
    is_read = True

    @cached_property
    def characters(self) -> int:
        return count_characters(progress(self, "Measuring", "texts"))

    def thinned(self, characters: float) -> "TextPool":
        """Evenly spaced texts that come to at most about this much."""
        stride = math.ceil(self.characters / characters) if characters < math.inf else 1
        return replace(self, name=f"1 in {stride:,} of {self.name}", stride=stride) if stride > 1 else self

    def __iter__(self) -> Iterator[Example]:
        for example in islice(chain(self.given(), self.pool), 0, None, self.stride):
            yield {name: example[name] for name in ("text", "text_pair", "tokens") if name in example}


@dataclass
class Splits:
    pool: NamedData
    validation: NamedData
    test: list[Example]
    raw: TextPool
    label_counts: list[int]
    columns: Columns

    @classmethod
    def read(
        cls, task: Task, sources: dict[str, Any], columns: Columns, labels: list[int], divides_copies: bool = False
    ) -> "Splits":
        """`divides_copies` repeats the split of an earlier release, whose run is being resumed."""
        train, name = sources["train"], describe(sources["train"])
        pool = sheet = task.load(
            train, replace(columns, keeps_unlabelled=is_also_unlabeled(train, sources["unlabeled"])), "train"
        )
        ungrouped = replace(columns, group=None)
        if sources["validation"] is None:
            unused = len(pool) - max(labels, default=len(pool))
            count = min(unused if unused >= len(pool) // 10 else len(pool) * 15 // 100, _MOST_HELD_OUT)
            warn_of_near_copies(pool)
            pool, held_out = hold_out(pool, count, np.arange(len(pool)) if divides_copies else None)
            validation = NamedData(held_out, f"held-out examples of {name}")
        else:
            validation = NamedData(
                task.load(sources["validation"], ungrouped, "validation"), describe(sources["validation"])
            )
        if not validation or not all(1 <= count <= len(pool) for count in labels):
            raise InputError(
                f"{name} leaves {len(pool):,} examples for training and {len(validation):,} for validation. "
                "Ask for fewer with --labels, or give --validation."
            )
        unlabeled = list(sources["unlabeled"]) if isinstance(sources["unlabeled"], Iterator) else sources["unlabeled"]
        raw_name = ("" if unlabeled is None else f"{describe(unlabeled)}, and ") + f"the texts of {name}"
        read = partial(raw_examples, task, replace(columns, label=None, pair=None), train, sheet)
        raw = TextPool(lambda: () if unlabeled is None else read(unlabeled), pool, raw_name)
        test = task.load(sources["test"], ungrouped, "test")
        return cls(NamedData(pool, name), validation, test, raw, sorted(set(labels)) or [len(pool)], columns)

    def contents(self) -> dict[str, Callable[[], str]]:
        """For `RunFolder.contents`."""
        parts = {"train": self.pool, "validation": self.validation, "test": self.test}
        raw = RawText((), lambda _: self.raw.given())
        return {name: partial(fingerprint, rows) for name, rows in parts.items()} | {"unlabeled": raw.fingerprint}

    def has_unlabelled_text(self, labels: int) -> bool:
        return labels < len(self.pool) or next(iter(self.raw.given()), None) is not None

    def overlap(self) -> dict[str, int]:
        """How many test examples also occur in each other input, ignoring case and spacing."""
        keys = list(map(_key, self.test))
        wanted = set(keys)
        others = {"train": self.pool, "validation": self.validation, "unlabeled": self.raw.given()}
        found = {
            name: wanted.intersection(map(_key, progress(rows, "Checking", "texts"))) for name, rows in others.items()
        }
        return {name: sum(key in shared for key in keys) for name, shared in found.items()}
