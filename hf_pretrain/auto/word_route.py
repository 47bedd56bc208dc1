"""The route for whole texts that needs no download: linear heads on n-grams and on word vectors."""

import logging
from collections import Counter
from functools import partial

import numpy as np

from ..data.examples import Example
from ..evaluation.folds import make_folds, strata_of
from ..linear.calibration import Calibration
from ..linear.mixture import LinearTask, Member
from ..linear.ridge import Array, Head
from ..runs.reports import Report
from ..tasks.base import encoder_for
from ..training.heads.ridge import RidgeFit
from ..training.request import Outcome
from .linear_folds import cross_validate, self_training_report
from .names import names_as_examples
from .report import UNUSED_VECTORS, training_report
from .routing import Answers, Evidence, new_routing, save_thresholds, with_scope
from .stems import with_stems
from .text_candidates import Labels, TextCandidate
from .trial import Trial

logger = logging.getLogger(__name__)

_LEAST_LENGTH = 0.1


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
        examples = trial.labelled.examples + names_as_examples(trial.labelled)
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
        self._ids = [row["input_ids"] for row in rows + raw_rows]
        self.labels = Labels.of_examples(examples, self._fit.task.targets, trial)
        self.folds = make_folds(strata_of(self.labels.targets), self.labels.groups, trial.request.setup.seed)

    def cross_validate(self) -> list[TextCandidate]:
        name = "word vectors and n-grams" if self._has_vectors else "n-grams"
        seconds = self._time_share * self._trial.seconds_left()
        task, rows, scores, members = cross_validate(self._fit.task, self.folds, seconds, name, self._trial)
        supervised = [index for index, member in enumerate(members) if self._is_without_raw_text(member)]
        self._candidate = TextCandidate(
            name, rows, self.labels.of(rows), scores, supervised, partial(self._train, task)
        )
        self._members = members
        return [self._candidate]

    def _is_without_raw_text(self, member: Member) -> bool:
        """Return whether a head owes nothing to raw text, of which the word vectors were made."""
        reads_ngrams = member.view == len(self._fit.task.views) - 1
        return not self._has_raw_text or (reads_ngrams and not member.is_self_trained)

    def _train(self, task: LinearTask, calibration: Calibration) -> Outcome:
        trial = self._trial
        heads = self._fit.apply(calibration, task)
        report = training_report(trial.labelled) + self_training_report(task)
        if not self.labels.are_scores:
            report += self._save_thresholds(task, calibration, heads)
        if self._has_vectors:
            return Outcome(self._trained, report)
        return Outcome(with_stems(self._trained), report + UNUSED_VECTORS)

    def _save_thresholds(self, task: LinearTask, calibration: Calibration, heads: list[Head]) -> Report:
        trial = self._trial
        known_shares = _shares_that_others_have(self._ids, self._trained.model.config.unk_token_id)
        held_out = Answers(calibration.logits(self._scores_as_new_texts(task)), known_shares[self._candidate.rows])
        raw = Answers(task.raw_logits(heads), known_shares[task.raw_rows])
        evidence = Evidence(self._candidate.labels, held_out, raw)
        config = self._trained.model.config
        routing = None
        if not (self.labels.is_multi_label or "text_pair" in next(iter(trial.labelled.examples), {})):
            offsets = np.sum([head.bias for head in heads], 0)
            policy = trial.policy.texts
            routing = new_routing(trial.labelled.task.labels, offsets, np.ones_like(offsets), policy.known_share_power)
            routing = with_scope(routing, evidence, policy)
        return save_thresholds(config, routing, evidence, trial.request.setup.target_precision)

    def _scores_as_new_texts(self, task: LinearTask) -> Array:
        """Return the held-out scores as they would be if the table lacked the n-grams that only each text has.

        A text's n-grams are scaled to length 1. Of a new text only the known ones are, which makes its scores greater.
        """
        ngrams = task.views[-1].features
        is_shared = ngrams.getnnz(0) > 1
        shared_lengths = np.sqrt(ngrams[self._candidate.rows].power(2) @ is_shared.astype(np.float32))
        factors = 1 / np.maximum(shared_lengths, _LEAST_LENGTH)[:, None]
        scores = self._candidate.scores.copy()
        for index, member in enumerate(self._members):
            if member.view == len(task.views) - 1:
                scores[index] = (scores[index] - member.head.bias) * factors + member.head.bias
        return scores


def _shares_that_others_have(texts: list[list[int]], unknown_id: int | None) -> Array:
    """Return the share of each text's words that the model would know if that text were new to it."""
    n_texts = Counter(word for ids in texts for word in set(ids) if word != unknown_id)
    return np.array([sum(n_texts[word] > 1 for word in ids) / max(len(ids), 1) for ids in texts], np.float32)
