"""What cross-validation says of a way to tag."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.examples import Example, batched
from ..evaluation import bootstrap
from ..evaluation.folds import Indices, cross_fitting_parts, make_folds, other_rows
from ..layers.crf import Crf
from ..tasks.tagging import Tagging
from ..training.request import Trained

_OFFSETS = (0.0, -1.0, -2.0, -3.0, 1.0)  # To the score of `O`. They trade precision for recall.
_ITEMS_TO_JUDGE = 800
Counts = dict[int, list[int]]  # By passage: its correct, predicted and expected spans.


class Folds:
    """The labelled passages. Those of one document, and copies of a text, share a fold."""

    def __init__(self, task: Tagging, examples: list[Example], seed: int) -> None:
        self.passages, self.groups = task.grouped_passages(examples)
        self.names = task.completed().labels
        self.metric, self.items = task.items(examples)
        sizes = np.array([len(self.items(one["tags"])) for one in self.passages])
        self.strata = sizes.clip(max=1)
        folds = make_folds(self.strata, self.groups, seed)
        judged = np.cumsum([0, *(sizes[fold].sum() for fold in folds)])
        self.held_out = [fold for fold, before in zip(folds, judged, strict=False) if before < _ITEMS_TO_JUDGE]

    def others(self, fold: Indices) -> list[int]:
        return other_rows(fold, len(self.passages)).tolist()

    def by_group(self, counts: Counts) -> list[list[int]]:
        """Return the sums of each group's counts. An interval that resampled single passages would be too narrow."""
        totals = np.zeros((self.groups.max() + 1, 3), np.int64)
        np.add.at(totals, self.groups[list(counts)], list(counts.values()))
        return totals[np.unique(self.groups[list(counts)])].tolist()

    def counts(self, rows: Sequence[int], tags: Sequence[list[str]]) -> Counts:
        counts = bootstrap.item_counts(tags, (self.passages[row]["tags"] for row in rows), self.items)
        return dict(zip(rows, counts, strict=True))


@dataclass
class TagCandidate:
    """`finish` trains it on all the labels."""

    name: str
    folds: Folds
    finish: Callable[[], Trained]
    _counts: dict[float, Counts] = field(default_factory=dict)

    def judge(self, fold: Indices, emissions: list[Tensor], transitions: Tensor) -> None:
        """With the scores of a model that has not seen these passages."""
        crf, names = Crf(self.folds.names), self.folds.names
        crf.load_state_dict({"transitions": transitions})
        is_outside = torch.tensor(crf.states.labels) == (-1 if crf.states.outside is None else crf.states.outside)
        for batch in batched(sorted(zip(fold.tolist(), emissions, strict=True), key=lambda pair: len(pair[1])), 64):
            rows, scores = zip(*batch, strict=True)
            mask = pad_sequence([torch.ones(len(one), dtype=torch.bool) for one in scores], True)
            for offset in _OFFSETS if is_outside.any() else _OFFSETS[:1]:
                paths = crf.best_labels(pad_sequence(list(scores), True) + offset * is_outside, mask)
                tags = [[names[label] for label in path[real].tolist()] for path, real in zip(paths, mask, strict=True)]
                self._counts.setdefault(offset, {}).update(self.folds.counts(rows, tags))

    def _best_offset(self, rows: Sequence[int]) -> float:
        """A small lead is likely to be luck, so each step away from zero has to earn half a point."""
        return max(self._counts, key=lambda by: score(self._counts[by], rows) - 0.005 * abs(by))

    @cached_property
    def counts(self) -> Counts:
        """No passage's tags have a say in the offset that judges it."""
        rows = np.array(sorted(self._counts[0.0]))
        counts = Counts()
        for part in cross_fitting_parts(self.folds.strata[rows], self.folds.groups[rows]):
            chosen = self._counts[self._best_offset(rows[other_rows(part, len(rows))].tolist())]
            counts |= {row: chosen[row] for row in rows[part].tolist()}
        return counts

    def clearly_beats(self, other: "TagCandidate", standard_errors: float) -> bool:
        """On the passages that both were judged on."""
        rows = sorted(self.counts.keys() & other.counts.keys())
        low, high = bootstrap.interval([self.counts[row] for row in rows], [other.counts[row] for row in rows])
        return score(self.counts, rows) - score(other.counts, rows) > standard_errors * (high - low) / 3.92

    def trained(self) -> Trained:
        trained = self.finish()
        if (outside := trained.model.tag_output.crf.states.outside) is not None:
            trained.model.output_layer.bias.data[outside] += self._best_offset(list(self.counts))
        return trained


def score(counts: Counts, rows: Sequence[int]) -> float:
    return bootstrap.score([[0, 0, 0], *(counts[row] for row in rows)])
