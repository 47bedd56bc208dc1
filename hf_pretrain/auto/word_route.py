"""The route for whole texts that needs no download: linear heads on n-grams and on word vectors."""

import logging
from functools import partial

from ..data.copies import group_numbers
from ..data.examples import Example
from ..evaluation.folds import make_folds, strata_of
from ..linear.calibration import Calibration
from ..linear.mixture import LinearTask, Member
from ..tasks.base import encoder_for
from ..tasks.multi_label import MultiLabel
from ..training.heads.ridge import RidgeFit
from ..training.request import Outcome
from .linear_folds import cross_validate, self_training_report
from .report import UNUSED_VECTORS, training_report
from .stems import with_stems
from .text_candidates import Labels, TextCandidate
from .trial import Trial

logger = logging.getLogger(__name__)


class WordRoute:
    """This route's heads read n-grams, and word vectors if there was enough text for them.

    Args:
        raw: Texts for pseudo-labels, in random order.
        time_share: Under a time limit, the share of what is left that it may take.

    Attributes:
        labels: Those of all the labelled texts.
        folds: The rows that each fold holds out.
    """

    margin = 0.0  # It has one candidate.

    def __init__(self, trial: Trial, raw: list[Example], time_share: float) -> None:
        task = trial.labelled.task
        examples = trial.labelled.examples
        self._trial = trial
        self._time_share = time_share
        self._trained = trial.on_word_vectors
        self._has_raw_text = bool(raw)
        rows = task.rows(*self._trained, examples)
        raw_rows = [encoded.inputs for encoded in task.encode(encoder_for(*self._trained), raw)] if raw else []
        n_tokens = sum(len(row["input_ids"]) for row in rows + raw_rows)
        enough_tokens = trial.policy.texts.tokens_for_word_vectors
        self._has_vectors = trial.has_given_vectors or n_tokens > enough_tokens
        if not self._has_vectors:
            logger.info(f"Word vectors are not tried: they need {enough_tokens:,} tokens, and there are {n_tokens:,}.")
        raw_rows = raw_rows[: trial.policy.texts.most_pseudo_scores // len(task.labels)]
        self._fit = RidgeFit(*self._trained, rows, raw_rows, reads_states=self._has_vectors, word_pairs=True)
        is_multi_label = isinstance(task, MultiLabel)
        self.labels = Labels(self._fit.task.targets, group_numbers(examples), is_multi_label, trial.balances_classes)
        self.folds = make_folds(strata_of(self.labels.targets), self.labels.groups, trial.request.setup.seed)

    def cross_validate(self) -> list[TextCandidate]:
        name = "word vectors and n-grams" if self._has_vectors else "n-grams"
        seconds = self._time_share * self._trial.seconds_left()
        task, rows, scores, members = cross_validate(self._fit.task, self.folds, seconds, name, self._trial)
        supervised = [index for index, member in enumerate(members) if self._is_without_raw_text(member)]
        return [TextCandidate(name, rows, self.labels.of(rows), scores, supervised, partial(self._train, task))]

    def _is_without_raw_text(self, member: Member) -> bool:
        """Return whether a head owes nothing to raw text, of which the word vectors were made."""
        reads_ngrams = member.view == len(self._fit.task.views) - 1
        return not self._has_raw_text or (reads_ngrams and not member.is_self_trained)

    def _train(self, task: LinearTask, calibration: Calibration) -> Outcome:
        self._fit.apply(calibration, task)
        report = training_report(self._trial.labelled) + self_training_report(task)
        if self._has_vectors:
            return Outcome(self._trained, report)
        return Outcome(with_stems(self._trained), report + UNUSED_VECTORS)
