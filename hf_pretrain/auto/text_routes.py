"""The routes for whole texts: linear heads on word vectors and n-grams, and on an encoder that may be fine-tuned."""

import logging
import math
import shutil
from functools import partial
from typing import NamedTuple

import numpy as np

from .._progress import quietly
from ..data.copies import group_numbers
from ..data.examples import Example
from ..errors import InputError
from ..evaluation.folds import FOLDS, Indices, make_folds, strata_of
from ..hub.cards import DataUse
from ..linear.calibration import Calibration
from ..linear.ridge import Array, LinearTask, View, stratified_order
from ..models.pretrained.pooling_pretrained import MODEL_TYPES, can_pool, head_features, output_layer, set_pooling
from ..runs.reports import Report
from ..tasks.base import Task, encoder_for
from ..tasks.multi_label import MultiLabel
from ..training.fine_tuning import FineTuning
from ..training.heads.ridge import RidgeFit, set_linear, set_threshold
from ..training.request import ModelSource, Outcome, Trained
from .encoder import STAYS_FROZEN, Encoder
from .report import UNUSED_VECTORS
from .text_candidates import Labels, TextCandidate, Train
from .trial import Trial

logger = logging.getLogger(__name__)

_LOGGING_STEPS = 10


def _tokenized(task: Task, trained: Trained, examples: list[Example]) -> list[Example]:
    if not examples:
        return []
    return [encoded.inputs for encoded in task.encode(encoder_for(*trained), examples)]


def _self_training_report(problem: LinearTask) -> Report:
    if not problem.self_trained_rows:
        return Report()
    amount = f"{problem.self_trained_rows:,} texts, of which the most confident were model-labelled"
    return Report(data=[DataUse("self-training", "the raw text", amount)])


class WordRoute:
    """This route needs no download. Its heads read n-grams, and word vectors if there was enough text for them.

    Attributes:
        labels: Those of all the labelled texts.
        folds: The rows that each fold holds out.
    """

    margin = 0.0  # It has one candidate.

    def __init__(self, trial: Trial, raw: list[Example]) -> None:
        task = trial.labelled.task
        examples = trial.labelled.examples
        self._trained = trial.on_word_vectors
        self._has_raw_text = bool(raw)
        rows = task.rows(*self._trained, examples)
        raw_rows = _tokenized(task, self._trained, raw)
        n_tokens = sum(len(row["input_ids"]) for row in rows + raw_rows)
        enough_tokens = trial.policy.texts.tokens_for_word_vectors
        self._has_vectors = trial.has_given_vectors or n_tokens > enough_tokens
        if not self._has_vectors:
            logger.info(f"Word vectors are not tried: they need {enough_tokens:,} tokens, and there are {n_tokens:,}.")
        self._fit = RidgeFit(*self._trained, rows, raw_rows, reads_states=self._has_vectors, word_pairs=True)
        self.labels = Labels(self._fit.task.targets, group_numbers(examples), isinstance(task, MultiLabel))
        self.folds = make_folds(strata_of(self.labels.targets), self.labels.groups, trial.request.setup.seed)

    def cross_validate(self) -> list[TextCandidate]:
        name = "word vectors and n-grams" if self._has_vectors else "n-grams"
        rows = np.concatenate(self.folds)
        scores = np.concatenate([self._fit.task.held_out_scores(fold) for fold in self.folds], axis=1)
        supervised_heads = self._supervised_heads(len(scores))
        return [TextCandidate(name, rows, self.labels.of(rows), scores, supervised_heads, self._train)]

    def _supervised_heads(self, n_heads: int) -> list[int]:
        """Return the heads on n-grams before any self-training. The word vectors were themselves made of raw text."""
        if not self._has_raw_text:
            return list(range(n_heads))
        n_views = len(self._fit.task.views)
        ngram_heads = list(range(n_views - 1, n_heads, n_views))  # Each round of heads ends with that on n-grams.
        if self.labels.are_scores:
            return ngram_heads  # These rounds differ in their penalty, and none is self-trained.
        return ngram_heads[:1]

    def _train(self, calibration: Calibration) -> Outcome:
        self._fit.apply(calibration)
        outcome = Outcome(self._trained, _self_training_report(self._fit.task))
        if self._has_vectors:
            return outcome
        return outcome.followed_by(UNUSED_VECTORS)


class _TuningPlan(NamedTuple):
    """These are the folds, and the steps and seconds of each fine-tuning."""

    folds: list[Indices]
    steps: int
    seconds: float


class EncoderRoute:
    """This route has a linear head on a sentence encoder: frozen, and fine-tuned if there is time to validate that.

    Args:
        labels: Those of all the labelled texts.
        raw: Texts for pseudo-labels, in random order. As many are used as the time allows.
    """

    def __init__(self, trial: Trial, labels: Labels, raw: list[Example], source: ModelSource) -> None:
        if not can_pool(source.config):
            raise InputError(
                f"{source.name} is a {source.config.model_type} model, and not one of {', '.join(MODEL_TYPES)}."
            )
        self.margin = trial.policy.margins.frozen_over_tuned_classifier
        self._trial = trial
        self._policy = trial.policy.texts
        self._labels = labels
        self._raw = raw
        defaults = {"max_length": self._policy.max_length, "logging_steps": _LOGGING_STEPS}
        self._encoder = Encoder(trial, source, defaults, required={"mean_pooling": True})

        # `cross_validate` sets these.
        self._pace = 0.0  # The seconds that the encoder takes for a text.
        self._rows: Indices = np.zeros(0, np.int64)  # The labelled texts that there is time to embed.
        self._tokenized_rows: list[Example] = []

    def cross_validate(self) -> list[TextCandidate]:
        features = self._embed_labelled_texts()
        plan = self._plan_tuning()
        if plan is None:
            logger.info(STAYS_FROZEN)
            n_raw = self._raw_texts_for(self._policy.frozen_raw_time_share * self._trial.seconds_left())
            return [self._cross_validate_frozen(features, n_raw)]
        frozen = self._cross_validate_frozen(features, n_raw=0)
        tuned = self._cross_validate_tuned(plan)
        return [frozen, tuned]

    # Embedding.

    def _tokenize_labelled(self, rows: Indices) -> list[Example]:
        labelled = self._trial.labelled
        return _tokenized(labelled.task, self._encoder.frozen, [labelled.examples[row] for row in rows])

    def _embed_labelled_texts(self) -> Array:
        """Centre the pooling, and return the features of as many labelled texts as the time allows."""
        trial = self._trial
        order = stratified_order(self._labels.targets, seed=0)
        first = self._tokenize_labelled(order[: self._policy.texts_for_centre])
        began = trial.now()
        with self._encoder.autocast():
            set_pooling(self._encoder.frozen.model, first)
        first_pace = (trial.now() - began) / len(first)

        affordable = int(self._policy.labelled_time_share * trial.seconds_left() / first_pace)
        self._rows = order[: max(affordable, len(first))]
        self._tokenized_rows = self._tokenize_labelled(self._rows)
        began = trial.now()
        features = self._features(self._encoder.frozen, self._tokenized_rows)
        self._pace = (trial.now() - began) / len(features)
        return features

    def _features(self, trained: Trained, rows: list[Example]) -> Array:
        """Return (rows, hidden_size)."""
        if not rows:
            return np.zeros((0, trained.model.config.hidden_size), np.float32)
        with self._encoder.autocast():
            return head_features(trained.model, rows).numpy()

    def _raw_texts_for(self, seconds: float) -> int:
        """Return how many raw texts to embed, given so much time."""
        affordable = int(seconds / self._pace)
        return min(max(affordable, self._policy.fewest_embedded_raw_texts), self._policy.most_embedded_raw_texts)

    def _linear_problem(self, trained: Trained, labelled_features: Array, n_raw: int) -> LinearTask:
        raw_rows = _tokenized(self._trial.labelled.task, trained, self._raw[:n_raw])
        features = np.concatenate([labelled_features, self._features(trained, raw_rows)])
        view = View(features, self._policy.ridge_penalty)
        return LinearTask([view], self._labels.targets[self._rows], self._labels.is_multi_label)

    # Cross-validation.

    def _folds(self, count: int) -> list[Indices]:
        """Return folds of positions in `_rows`."""
        labels = self._labels.of(self._rows)
        return make_folds(strata_of(labels.targets), labels.groups, self._trial.request.setup.seed, count)

    def _candidate(self, state: str, folds: list[Indices], fold_scores: list[Array], train: Train) -> TextCandidate:
        rows = self._rows[np.concatenate(folds)]
        scores = np.concatenate(fold_scores, axis=1)
        # Scores get no self-training. For classes, the self-trained head follows the supervised one.
        supervised_heads = list(range(len(scores))) if self._labels.are_scores else [0]
        name = f"{self._encoder.name}, {state}"
        return TextCandidate(name, rows, self._labels.of(rows), scores, supervised_heads, train)

    def _cross_validate_frozen(self, features: Array, n_raw: int) -> TextCandidate:
        frozen = self._encoder.frozen
        problem = self._linear_problem(frozen, features, n_raw)
        folds = self._folds(FOLDS)
        scores = [problem.held_out_scores(fold) for fold in folds]
        return self._candidate("frozen", folds, scores, partial(self._with_head, frozen, problem))

    def _plan_tuning(self) -> _TuningPlan | None:
        """Return the plan with the most folds that fits into the time together with the final model, if any does."""
        policy = self._policy
        steps_for_epochs = math.ceil(policy.epochs * len(self._labels.targets) / policy.batch_size)
        wanted_steps = max(steps_for_epochs, policy.usual_steps)
        seconds_per_step = policy.passes_per_step * policy.batch_size * self._pace
        # The labelled texts are embedded before each fine-tuning, for its head's start, and again after it.
        embedded_texts = 2 * len(self._rows) + policy.texts_to_start
        fixed_seconds = policy.seconds_to_start + self._pace * embedded_texts
        time_share = policy.tuning_time_share_with_raw_text if self._raw else 1

        for fold_plan in policy.fold_plans:
            folds = self._folds(fold_plan.folds)
            seconds_per_training = time_share * self._trial.seconds_left() / (len(folds) + 1)
            affordable_steps = int((seconds_per_training - fixed_seconds) / seconds_per_step)
            if affordable_steps >= min(wanted_steps, fold_plan.fewest_steps):
                steps = min(affordable_steps, wanted_steps)
                return _TuningPlan(folds, steps, fixed_seconds + steps * seconds_per_step)
        return None

    def _fine_tune(self, stage: FineTuning, name: str, examples: list[Example]) -> Outcome:
        run = self._trial.run
        # What an interrupted run left may be of other folds.
        shutil.rmtree(run.folder.stage(name), ignore_errors=True)
        return stage.train(run.with_own_budget(None), self._encoder.source, examples, name, time_share=1.0)

    def _examples_outside(self, fold: Indices) -> list[Example]:
        """Return the labelled examples that share no group with a fold, whether or not they are embedded."""
        groups = self._labels.groups
        is_held_out = np.isin(groups, groups[self._rows[fold]])
        return [self._trial.labelled.examples[row] for row in np.flatnonzero(~is_held_out)]

    def _cross_validate_tuned(self, plan: _TuningPlan) -> TextCandidate:
        """Fine-tune once for each fold, as long as that leaves time for the final model."""
        trial = self._trial
        seconds_per_training = plan.seconds
        scores: list[Array] = []
        for number, fold in enumerate(plan.folds, 1):
            if scores and trial.seconds_left() < 2 * seconds_per_training:
                break
            began = trial.now()
            with quietly():
                outcome = self._fine_tune(
                    self._encoder.stage(plan.steps), f"fold {number}", self._examples_outside(fold)
                )
            features = self._features(outcome.trained, self._tokenized_rows)
            seconds_per_training = trial.now() - began

            # The spare time is for raw text: one share for this fold and each later one, and more for the final model.
            later_folds = len(plan.folds) - number
            spare_seconds = trial.seconds_left() - (later_folds + 1) * seconds_per_training
            shares = 1 + later_folds + self._policy.final_raw_text_factor
            n_raw = min(self._raw_texts_for(spare_seconds / shares), self._policy.most_embedded_raw_texts_per_fold)
            scores.append(self._linear_problem(outcome.trained, features, n_raw).held_out_scores(fold))
        return self._candidate("fine-tuned", plan.folds[: len(scores)], scores, partial(self._train_tuned, plan.steps))

    # The final model.

    def _train_tuned(self, steps: int, calibration: Calibration) -> Outcome:
        tuned = self._fine_tune(self._encoder.final_stage(steps), "fine-tuning", self._trial.labelled.examples)
        n_raw = self._raw_texts_for(self._trial.seconds_left() - self._pace * len(self._rows))
        features = self._features(tuned.trained, self._tokenized_rows)
        problem = self._linear_problem(tuned.trained, features, n_raw)
        return self._with_head(tuned.trained, problem, calibration).after(tuned.report)

    def _with_head(self, trained: Trained, problem: LinearTask, calibration: Calibration) -> Outcome:
        (head,) = problem.final_heads(calibration)
        set_linear(output_layer(trained.model), head)
        set_threshold(trained.model, calibration)
        return Outcome(trained, _self_training_report(problem), other_source=self._encoder.source)
