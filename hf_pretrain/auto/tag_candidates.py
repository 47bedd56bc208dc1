"""What cross-validation says of a way to tag."""

from collections.abc import Callable, Iterable, Sequence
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
from ..training.request import Outcome
from .choice import Lead
from .policy import TagPolicy

Counts = dict[int, list[int]]  # By passage: its numbers of correct, predicted and expected spans.

_PASSAGES_AT_ONCE = 64
_STANDARD_ERRORS_IN_INTERVAL = 3.92  # A 95% interval reaches 1.96 to each side.


def score_on(counts: Counts, rows: Iterable[int]) -> float:
    """Return the score on those of `rows` that have counts, or 0 if none has."""
    return bootstrap.score([[0, 0, 0], *(counts[row] for row in rows if row in counts)])


class TagFolds:
    """These are the labelled passages and their folds. Those of one document, and copies of a text, share a fold.

    Attributes:
        tags: Every tag that a model can give.
        held_out: The rows of each fold that is validated on.
    """

    def __init__(self, task: Tagging, examples: list[Example], seed: int, policy: TagPolicy) -> None:
        self.policy = policy
        self.passages, self.groups = task.grouped_passages(examples)
        self.tags = task.completed().labels
        self.metric, self._items = task.items(examples)
        n_items = np.array([len(self._items(passage["tags"])) for passage in self.passages])
        self.strata = n_items.clip(max=1)  # Whether a passage has any span.

        self.held_out: list[Indices] = []
        n_held_out = 0
        for fold in make_folds(self.strata, self.groups, seed):
            if n_held_out >= policy.items_to_validate:
                break
            self.held_out.append(fold)
            n_held_out += n_items[fold].sum()

    def training_rows(self, fold: Indices) -> list[int]:
        return other_rows(fold, len(self.passages)).tolist()

    def by_group(self, counts: Counts) -> list[list[int]]:
        """Return the sums of each group's counts. An interval that resampled single passages would be too narrow."""
        groups = self.groups[list(counts)]
        totals = np.zeros((self.groups.max() + 1, 3), np.int64)
        np.add.at(totals, groups, list(counts.values()))
        return totals[np.unique(groups)].tolist()

    def counts(self, rows: Sequence[int], predicted: Sequence[list[str]]) -> Counts:
        """Return the counts of these passages, given their predicted tags."""
        expected = [self.passages[row]["tags"] for row in rows]
        return dict(zip(rows, bootstrap.item_counts(predicted, expected, self._items), strict=True))


@dataclass
class TagCandidate:
    """This candidate is a tagger with a CRF. It is validated with several offsets to the score of `O`.

    Attributes:
        name: What the user is told.
        folds: The passages.
        train: Trains it on all the labels.
    """

    name: str
    folds: TagFolds
    train: Callable[[], Outcome]
    _counts_by_offset: dict[float, Counts] = field(default_factory=dict)

    def validate(self, fold: Indices, emissions: list[Tensor], transitions: Tensor) -> None:
        """Count the errors on a fold, from the scores of a model that has not seen it."""
        crf = Crf(self.folds.tags)
        crf.load_state_dict({"transitions": transitions})
        is_outside = torch.tensor([label == crf.states.outside for label in crf.states.labels])  # (states,)
        offsets = self.folds.policy.outside_offsets if is_outside.any() else (0.0,)

        by_length = sorted(zip(fold.tolist(), emissions, strict=True), key=lambda pair: len(pair[1]))
        for batch in batched(by_length, _PASSAGES_AT_ONCE):
            rows, scores = zip(*batch, strict=True)
            padded = pad_sequence(list(scores), batch_first=True)  # (passages, words, states)
            mask = pad_sequence([torch.ones(len(words), dtype=torch.bool) for words in scores], batch_first=True)
            for offset in offsets:
                paths = crf.best_labels(torch.where(is_outside, padded + offset, padded), mask)
                counts = self.folds.counts(rows, self._tags_of(paths, mask))
                self._counts_by_offset.setdefault(offset, {}).update(counts)

    def _tags_of(self, paths: Tensor, mask: Tensor) -> list[list[str]]:
        labels = [path[is_word].tolist() for path, is_word in zip(paths, mask, strict=True)]
        return [[self.folds.tags[label] for label in passage] for passage in labels]

    def _best_offset(self, rows: Sequence[int]) -> float:
        def objective(offset: float) -> float:
            return score_on(self._counts_by_offset[offset], rows) - self.folds.policy.offset_cost * abs(offset)

        return max(self._counts_by_offset, key=objective)

    @cached_property
    def counts(self) -> Counts:
        """Return each validated passage's counts, at an offset in whose choice its own tags had no say."""
        rows = np.array(sorted(self._counts_by_offset[0.0]))
        counts = Counts()
        for part in cross_fitting_parts(self.folds.strata[rows], self.folds.groups[rows]):
            offset = self._best_offset(rows[other_rows(part, len(rows))].tolist())
            for row in rows[part].tolist():
                counts[row] = self._counts_by_offset[offset][row]
        return counts

    def lead_over(self, other: "TagCandidate") -> Lead:
        """Return the lead in the task's metric, with a standard error from a paired bootstrap."""
        rows = sorted(self.counts.keys() & other.counts.keys())
        low, high = bootstrap.interval([self.counts[row] for row in rows], [other.counts[row] for row in rows])
        lead = score_on(self.counts, rows) - score_on(other.counts, rows)
        return Lead(self.folds.metric, lead, (high - low) / _STANDARD_ERRORS_IN_INTERVAL)

    def finish(self) -> Outcome:
        outcome = self.train()
        model = outcome.trained.model
        outside = model.tag_output.crf.states.outside
        if outside is not None:
            model.output_layer.bias.data[outside] += self._best_offset(list(self.counts))
        return outcome
