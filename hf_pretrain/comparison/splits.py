"""The data of a comparison: what is trained on, what chooses the winner, and what only scores."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np

from .._progress import progress
from ..data.copies import text_key
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText, fingerprint
from ..data.labelled import split_sample
from ..data.records import Columns
from ..data.sources import NamedData, Source, describe
from ..errors import InputError
from ..evaluation.folds import hold_out
from ..evaluation.near_copies import warn_of_near_copies
from ..runs.identity import Contents
from ..runs.older_releases import Rules
from ..tasks.base import Task
from ..workflows.inputs import is_also_unlabeled, raw_examples

_FEWEST_SCORED = 200
# The validation data is the examples that no job trains on, if those are enough, and otherwise a share of all.
_LEAST_UNUSED_PERCENT = 10
_VALIDATION_PERCENT = 15
_MOST_HELD_OUT = 1000


class Sources(NamedTuple):
    """These are the data arguments of `compare`."""

    train: Source
    test: Source
    validation: Source | None
    unlabeled: Source | None

    def names(self) -> dict[str, str | None]:
        return {role: None if source is None else describe(source) for role, source in self._asdict().items()}


def _key(example: Example) -> int:
    return hash(text_key(example))  # It is far smaller than the raw text.


def count_characters(examples: Iterable[Example]) -> int:
    return sum(len(text) for example in examples for text in texts_of(example))


def sample_of_size(examples: list[Example], characters: float) -> list[Example]:
    """Return a stratified sample of about this much text, or all of it."""
    shuffled, _ = split_sample(examples, len(examples), seed=0)
    totals = accumulate(count_characters([example]) for example in shuffled)
    n_fitting = len([total for total in totals if total <= characters])
    count = max(n_fitting, _FEWEST_SCORED)
    if count >= len(examples):
        return examples
    return shuffled[:count]


@dataclass
class TextPool:
    """This is the unlabelled text and the training texts, which are read afresh for each method.

    Attributes:
        read_unlabelled: Reads the former.
        pool: The training examples.
        stride: One text in so many is used.
    """

    read_unlabelled: Callable[[], Iterable[Example]]
    pool: list[Example]
    name: str
    stride: int = 1
    is_read = True

    @cached_property
    def characters(self) -> int:
        return count_characters(progress(self, "Measuring", "texts"))

    def thinned(self, characters: float) -> "TextPool":
        """Return evenly spaced texts that come to at most about this much."""
        if characters == math.inf or self.characters <= characters:
            return self
        stride = math.ceil(self.characters / characters)
        return replace(self, name=f"1 in {stride:,} of {self.name}", stride=stride)

    def __iter__(self) -> Iterator[Example]:
        for example in islice(chain(self.read_unlabelled(), self.pool), 0, None, self.stride):
            yield {name: example[name] for name in ("text", "text_pair", "tokens") if name in example}


def _split_off_validation(
    examples: list[Example], label_counts: list[int], rules: Rules
) -> tuple[list[Example], list[Example]]:
    """Return the examples that jobs may train on, and those that choose the winner."""
    count = len(examples) - max(label_counts, default=len(examples))
    if count < len(examples) * _LEAST_UNUSED_PERCENT // 100:
        count = len(examples) * _VALIDATION_PERCENT // 100
    count = min(count, _MOST_HELD_OUT)
    warn_of_near_copies(examples)
    if rules.keeps_copies_together:
        return hold_out(examples, count)
    return hold_out(examples, count, groups=np.arange(len(examples)))


def _text_pool(task: Task, sources: Sources, columns: Columns, sheet: list[Example], pool: list[Example]) -> TextPool:
    """Return the raw text. `sheet` is the training data as it was read, with any rows that have no label."""
    name = f"the texts of {describe(sources.train)}"
    unlabeled = sources.unlabeled
    if unlabeled is None:
        return TextPool(list, pool, name)
    if isinstance(unlabeled, Iterator):
        unlabeled = list(unlabeled)
    read = partial(raw_examples, task, replace(columns, label=None, pair=None), sources.train, sheet, unlabeled)
    return TextPool(read, pool, f"{describe(unlabeled)}, and {name}")


@dataclass
class Splits:
    """This is a comparison's data. Each job trains on one of `label_counts` examples of `pool`."""

    pool: NamedData
    validation: NamedData
    test: list[Example]
    raw: TextPool
    label_counts: list[int]
    columns: Columns

    @classmethod
    def read(cls, task: Task, sources: Sources, columns: Columns, label_counts: list[int], rules: Rules) -> "Splits":
        name = describe(sources.train)
        keeps_unlabelled = is_also_unlabeled(sources.train, sources.unlabeled)
        sheet = task.load(sources.train, replace(columns, keeps_unlabelled=keeps_unlabelled), "train")
        ungrouped = replace(columns, group=None)
        if sources.validation is None:
            pool, held_out = _split_off_validation(sheet, label_counts, rules)
            validation = NamedData(held_out, f"held-out examples of {name}")
        else:
            pool = sheet
            held_out = task.load(sources.validation, ungrouped, "validation")
            validation = NamedData(held_out, describe(sources.validation))
        if not validation or not all(1 <= count <= len(pool) for count in label_counts):
            raise InputError(
                f"{name} leaves {len(pool):,} examples for training and {len(validation):,} for validation. "
                "Ask for fewer with --labels, or give --validation."
            )
        raw = _text_pool(task, sources, columns, sheet, pool)
        test = task.load(sources.test, ungrouped, "test")
        return cls(NamedData(pool, name), validation, test, raw, sorted(set(label_counts)) or [len(pool)], columns)

    def contents(self) -> Contents:
        """Return the data's entries for `RunFolder.contents`."""
        unlabelled = RawText((), lambda _: self.raw.read_unlabelled())
        return {
            "train": partial(fingerprint, self.pool),
            "validation": partial(fingerprint, self.validation),
            "test": partial(fingerprint, self.test),
            "unlabeled": unlabelled.fingerprint,
        }

    def has_unlabelled_text(self, n_labels: int) -> bool:
        """Return whether a job with so many labels has any other text."""
        if n_labels < len(self.pool):
            return True
        return next(iter(self.raw.read_unlabelled()), None) is not None

    def overlap(self) -> dict[str, int]:
        """Return how many test examples also occur in each other input, ignoring case and spacing."""
        test_keys = [_key(example) for example in self.test]
        others = {"train": self.pool, "validation": self.validation, "unlabeled": self.raw.read_unlabelled()}
        counts = {}
        for name, examples in others.items():
            shared = set(test_keys).intersection(map(_key, progress(examples, "Checking", "texts")))
            counts[name] = len([key for key in test_keys if key in shared])
        return counts
