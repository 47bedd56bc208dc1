"""The data of `train`: what is trained on, what is raw text, and what is scored on."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.copies import shares_group
from ..data.examples import Example
from ..data.fingerprints import RawText, fingerprint
from ..data.labelled import Labelled, split_sample
from ..data.records import Columns
from ..data.sources import NamedData, Source, describe
from ..errors import InputError
from ..evaluation.folds import hold_out
from ..runs.identity import Contents
from ..runs.older_releases import Rules
from ..tasks.base import Task
from .inputs import is_also_unlabeled, raw_examples
from .overlap import Overlap

MOST_SCORED = 1000


class Sampling(NamedTuple):
    """These are the options that say which labelled examples are trained on.

    Attributes:
        validation_share: The fraction to hold out.
        labels: The number to train on, by default all the others.
        seed: The seed of that sample.
        take_first: Whether it is the first examples instead.
        keeps_copies_together: Whether the copies of a text stay on one side.
    """

    validation_share: float | None = None
    labels: int | None = None
    seed: int = 0
    take_first: bool = False
    keeps_copies_together: bool = True


class Split(NamedTuple):
    """This is a division of the labelled examples.

    Attributes:
        pool: Those whose texts may be read.
        examples: Those of `pool` that are trained on.
        held_out: The validation share, which is outside `pool`.
        spare: Some of the rest of `pool`, to score on if nothing else is held out.
    """

    pool: list[Example]
    examples: list[Example]
    held_out: list[Example]
    spare: list[Example]


def _unrelated(examples: list[Example], others: list[Example]) -> list[Example]:
    """Return the examples that share no text and no group with `others`."""
    if not examples or not others:
        return examples
    return [example for example, shares in zip(examples, shares_group(examples, others), strict=True) if not shares]


def _split_off_validation(examples: list[Example], sampling: Sampling) -> tuple[list[Example], list[Example]]:
    share = sampling.validation_share
    if share is None:
        return examples, []
    count = round(share * len(examples))
    if not 0 < count < len(examples):
        raise InputError(f"A validation fraction of {share} leaves no training or no validation examples. Try 0.1.")
    if sampling.keeps_copies_together:
        return hold_out(examples, count)
    return hold_out(examples, count, groups=np.arange(len(examples)))


def _sample_labels(pool: list[Example], sampling: Sampling) -> tuple[list[Example], list[Example]]:
    """Return the examples to train on, and the others."""
    count = sampling.labels
    if count is None:
        return pool, []
    if not 1 <= count <= len(pool):
        raise InputError(
            f"--labels is {count}, but the training data has {len(pool):,} examples. "
            "Choose a number from 1 to that size."
        )
    if sampling.take_first:
        return pool[:count], pool[count:]
    return split_sample(pool, count, sampling.seed)


def split_examples(everything: list[Example], sampling: Sampling) -> Split:
    """Return the division of the examples. Each of several tasks has its own share and its own number of labels."""
    by_task = defaultdict(list)
    for example in everything:
        by_task[example.get("task")].append(example)

    split = Split([], [], [], [])
    for of_task in by_task.values():
        pool, held_out = _split_off_validation(of_task, sampling)
        examples, unused = _sample_labels(pool, sampling)
        if sampling.keeps_copies_together:
            unused = _unrelated(unused, examples)
        spare = unused[-MOST_SCORED:] if sampling.take_first else unused[:MOST_SCORED]
        split.pool.extend(pool)
        split.examples.extend(examples)
        split.held_out.extend(held_out)
        split.spare.extend(spare)
    if len(by_task) == 1 or not sampling.keeps_copies_together:
        return split
    # Tasks that are read from one file share their texts, and each has made its own split.
    return split._replace(
        pool=_unrelated(split.pool, split.held_out), examples=_unrelated(split.examples, split.held_out)
    )


@dataclass(frozen=True)
class TrainingData:
    """This is all that `train` reads.

    Attributes:
        everything: Every labelled example of the training data.
        validation: The examples of a validation source, if the user gave one.
        validation_name: That source's name.
        raw: The raw text, which is read when a stage needs it.
        overlap: It watches the raw text as that is read.
    """

    everything: list[Example]
    validation: list[Example]
    validation_name: str | None
    raw: RawText | None
    overlap: Overlap

    @property
    def is_reviewed(self) -> bool:
        return isinstance(self.everything, Labelled) and self.everything.is_reviewed

    def held_out(self, split: Split, gives_pseudo_labels: bool) -> list[Example]:
        """Return the examples to score on: those that the user held out, or else some that are not trained on."""
        if self.validation or split.held_out:
            return self.validation + split.held_out
        n_unused = len(split.pool) - len(split.examples)
        if gives_pseudo_labels:
            return split.spare[: n_unused // 2]  # The other half may get pseudo-labels.
        return split.spare

    def contents(self) -> Contents:
        """Return the data's entries for `RunFolder.contents`."""
        contents: Contents = {
            "train": partial(fingerprint, self.everything),
            "validation": partial(fingerprint, self.validation),
        }
        if self.raw is not None:
            contents["unlabeled"] = self.raw.fingerprint
        return contents


def read_training_data(
    task: Task,
    columns: Columns,
    *,
    train: Source,
    validation: Source | float | None,
    unlabeled: Source | None,
    finds_raw_text: bool,
    rules: Rules,
) -> TrainingData:
    """Return the data of these sources. With `finds_raw_text`, the rows of `train` that have no label are raw text."""
    keeps_unlabelled = finds_raw_text or is_also_unlabeled(train, unlabeled)
    everything = task.load(train, replace(columns, keeps_unlabelled=keeps_unlabelled), "train")
    unlabelled_rows = everything.unlabelled if isinstance(everything, Labelled) else []
    if not rules.separates_unlabelled_rows:
        unlabelled_rows.clear()
    if unlabeled is None and finds_raw_text and unlabelled_rows:
        unlabeled = NamedData([], f"the unlabelled rows of {describe(train)}")

    overlap = Overlap()
    raw = None
    if unlabeled is not None:
        text_columns = replace(columns, label=None, pair=None)
        read = partial(raw_examples, task, text_columns, train, everything, finds_raw_text=finds_raw_text)
        raw = RawText(unlabeled, overlap.watching(read))

    if validation is None or isinstance(validation, float):
        return TrainingData(everything, [], None, raw, overlap)
    # A validation source need not have the column of groups.
    validation_examples = task.load(validation, replace(columns, needs_group=False, needs_labels=True), "validation")
    return TrainingData(everything, validation_examples, describe(validation), raw, overlap)
