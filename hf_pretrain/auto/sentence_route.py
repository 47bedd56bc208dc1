"""The route for whole texts through a sentence encoder: a self-trained linear head, and at most one fine-tuning."""

import heapq
import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..callbacks.layer_groups import layer_groups
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText
from ..evaluation.folds import Indices, make_folds, strata_of
from ..linear.calibration import Calibration
from ..linear.class_names import NamedTask
from ..linear.mixture import LinearTask, stratified_order
from ..linear.ridge import Array, Head, View
from ..models.pretrained.pooling_pretrained import start_at_class_means, start_at_ridge_fit
from ..models.pretrained.stock_sentence import as_stock_class
from ..runs.budget import Deadline
from ..runs.reports import Report
from ..tasks.base import encoder_for
from ..tasks.routing import Routing
from ..training.fine_tuning import FineTuning
from ..training.heads.ridge import set_linear, set_threshold
from ..training.request import Outcome, Trained
from .embedding import Embedder
from .encoder import OpenedEncoder
from .linear_folds import RAW_TEXT, cross_validate, self_training_report
from .names import name_texts, rests_on_names, show_surest_texts
from .report import training_report
from .routing import Answers, Evidence, halves_of, new_routing, save_thresholds, with_scope, with_scope_after_tuning
from .text_candidates import Labels, TextCandidate
from .trial import Trial
from .work import TextPlan, plan_texts

logger = logging.getLogger(__name__)

_LONGEST_TEXTS_MEASURED = 20
_MOST_HALVES = 200


class SentenceRoute:
    """This route cross-validates a linear head on the frozen encoder. Only if it wins is the encoder fine-tuned.

    Args:
        labels: Those of all the labelled texts.
        raw: Texts for pseudo-labels, in random order.
    """

    margin = 0.0  # It has one candidate.

    def __init__(self, trial: Trial, opened: OpenedEncoder, labels: Labels, raw: list[Example]) -> None:
        self._trial = trial
        self._policy = trial.policy.texts
        self._encoder = opened.encoder
        self._load = opened.load
        self._raw = raw
        self._trained = self._encoder.on_device()
        # A time limit plans the fine-tuning from the pace of reading, so there the two must have one precision.
        allows_int8 = not (trial.is_timed or "bf16" in self._encoder.request.overrides.main)
        self._embedder = Embedder(self._trained, self._encoder.precision(), allows_int8)
        reads_pairs = self._trained.model.config.reads_pairs
        self._can_use_names = not (labels.is_multi_label or labels.are_scores or reads_pairs)
        needs_names = rests_on_names(trial.labelled, self._policy) or bool(labels.is_chosen.any())
        self._labels = replace(labels, has_even_prior=self._can_use_names and needs_names)
        self._plan = plan_texts(self._load, trial.policy.work, trial.policy)
        # The labelled texts in the order of their embeddings. A time limit may leave out the last.
        self._rows: Indices = stratified_order(labels.targets, seed=0)
        self._tokenized = trial.labelled.task.rows(*self._trained, trial.labelled.examples)
        self._seconds_for_labelled = 0.0

    def cross_validate(self) -> list[TextCandidate]:
        trial = self._trial
        labelled = self._embed_labelled_texts()
        if trial.is_timed and labelled:
            self._plan = self._plan_for_time_left()
        raw = self._embed_raw_texts(self._plan.validation_raw_texts, trial.deadline(self._policy.encoder_time_share))

        labels = self._labels.of(self._rows)
        folds = make_folds(strata_of(labels.targets), labels.groups, trial.request.setup.seed)
        seconds = trial.seconds_left()
        if self._plan.steps:
            seconds *= 1 - self._policy.encoder_time_share
        task, positions, scores, members = cross_validate(
            self._linear_task(labelled, raw), folds, seconds, "the encoder", trial
        )
        self._candidate = TextCandidate(
            name=f"{self._encoder.name}, {'fine-tuned' if self._plan.steps else 'frozen'}",
            rows=self._rows[positions],
            labels=labels.of(positions),
            scores=scores,
            supervised_heads=[index for index, member in enumerate(members) if not member.is_self_trained],
            train=partial(self._train, task),
            is_tuned_later=self._plan.steps > 0,
        )
        return [self._candidate]

    def _plan_for_time_left(self) -> TextPlan:
        """Return the plan for the pace at which the labelled texts were embedded, and note what it gives up."""
        trial = self._trial
        load = self._load._replace(labelled_texts=len(self._rows))
        seconds = self._policy.encoder_time_share * trial.seconds_left()
        work = load.labelled_work * (1 + seconds / self._seconds_for_labelled)
        plan = plan_texts(load, work, trial.policy)
        usual = self._plan
        if plan.steps < usual.steps:
            trial.left_out.append(f"{usual.steps - plan.steps:,} of {usual.steps:,} steps of fine-tuning")
        if usual.cross_view and not plan.cross_view:
            trial.left_out.append("Cross-View Training")
        if plan.raw_texts < usual.raw_texts:
            trial.left_out.append(f"embedding {usual.raw_texts - plan.raw_texts:,} of {usual.raw_texts:,} raw texts")
        return plan

    # Embedding.

    def _labelled_examples(self) -> list[Example]:
        return [self._trial.labelled.examples[row] for row in self._rows]

    def _embed_labelled_texts(self) -> list[Tensor]:
        trial = self._trial
        began = trial.now()
        deadline = trial.deadline(self._policy.labelled_time_share)
        embeddings = self._embedder.embed(
            self._labelled_examples(), "Embedding labelled texts", deadline, trial.is_timed
        )
        self._seconds_for_labelled = trial.now() - began
        n_unread = len(self._rows) - len(embeddings)
        if n_unread:
            trial.left_out.append(f"{n_unread:,} of {len(self._rows):,} labelled texts for the encoder")
            self._rows = self._rows[: len(embeddings)]
        return embeddings

    def _embed_raw_texts(self, count: int, deadline: Deadline) -> list[Tensor]:
        embeddings = self._embedder.embed(self._raw[:count], "Embedding raw texts", deadline)
        if len(embeddings) < count:
            self._trial.left_out.append(f"embedding the last {count - len(embeddings):,} raw texts")
        return embeddings

    def _class_names(self) -> Array | None:
        """Return the features (classes, size) of each class's name, if a name is like the texts of its class."""
        if not self._can_use_names:
            return None
        names = name_texts(self._trial.labelled)
        return self._embedder.features(self._embedder.embed(names, "Embedding class names"))

    def _linear_task(self, labelled: list[Tensor], raw: list[Tensor]) -> LinearTask:
        """Centre the model's head on these texts, and return the problem that its linear layer has to solve."""
        self._trained.model.centre_on(torch.stack(labelled + raw))
        features = self._embedder.features(labelled + raw)
        view = View(features, self._policy.ridge_penalty, is_gaussian=True, class_names=self._class_names())
        labels = self._labels.of(self._rows)
        if labels.has_even_prior:
            return NamedTask([view], labels.targets, labels.is_multi_label, labels.is_chosen)
        return LinearTask([view], labels.targets, labels.is_multi_label)

    # The final model.

    def _train(self, task: LinearTask, calibration: Calibration) -> Outcome:
        trial = self._trial
        held_out = Answers.of_encoder(calibration.logits(self._candidate.scores))
        (head,) = task.final_heads(calibration)
        evidence = Evidence(self._candidate.labels, held_out, Answers.of_encoder(task.raw_logits([head])))
        routing = None
        if self._can_use_names:  # Each text then has one class.
            routing = with_scope(self._routing(head), evidence, self._policy)
            show_surest_texts(trial.labelled, self._raw, task.raw_logits([head]))

        report = Report()
        if self._plan.steps:
            frozen_halves = None if routing is None else self._answers_for_halves(head)
            report = self._fine_tune(task)
            self._embedder.follow_fine_tuning()
            task = self._task_after_tuning(task)
            if not self._labels.are_scores:
                calibration = calibration._replace(scales=self._policy.confidence_after_tuning * calibration.scales)
            (head,) = task.final_heads(calibration)
            if routing is not None and frozen_halves is not None:
                routing = self._routing_after_tuning(routing, evidence.raw, frozen_halves, head, task)
            evidence = evidence._replace(raw=Answers.of_encoder(task.raw_logits([head])))
        model = self._trained.model
        set_linear(model.classifier, head)
        set_threshold(model, calibration)
        report = training_report(trial.labelled, len(self._rows)) + report + self_training_report(task)
        if self._embedder.is_in_int8:
            report += Report(settings={"precision of the embeddings": "int8"})
        saved = self._as_saved()
        report += save_thresholds(saved.model.config, routing, evidence, trial.request.setup.target_precision)
        return Outcome(saved, report, other_source=self._encoder.source)

    def _routing(self, head: Head) -> Routing:
        """Return the head's measure of familiarity."""
        return new_routing(self._trial.labelled.task.labels, head.bias, np.linalg.norm(head.weight, axis=0))

    def _answers_for_halves(self, head: Head) -> Answers:
        halves = halves_of(self._labelled_examples()[:_MOST_HALVES])
        features = self._embedder.features(self._embedder.embed(halves, "Embedding halves of texts"))
        return Answers.of_encoder(features @ head.weight + head.bias)

    def _routing_after_tuning(
        self, frozen: Routing, frozen_raw: Answers, frozen_halves: Answers, head: Head, task: LinearTask
    ) -> Routing:
        """Return the routing of the fine-tuned head. The labelled texts now lie too near their classes to set it."""
        routing = self._routing(head)
        tuned_raw = Answers.of_encoder(task.raw_logits([head])[: frozen_raw.n_texts])
        if tuned_raw.n_texts < self._policy.labels_for_scope:
            return with_scope_after_tuning(routing, self._answers_for_halves(head), frozen, frozen_halves)
        return with_scope_after_tuning(routing, tuned_raw, frozen, frozen_raw)

    def _fine_tune(self, frozen: LinearTask) -> Report:
        """Start the head from the frozen features, and train it and the upper layers on the labels."""
        trial = self._trial
        model = self._trained.model
        if trial.request.setup.target_precision is not None:
            logger.warning(
                "The threshold is chosen before the fine-tuning. Check its precision with evaluate --report."
            )
        features = torch.from_numpy(frozen.views[0].features[: len(self._rows)])
        targets = torch.from_numpy(frozen.targets)
        rows = [self._tokenized[row] for row in self._rows]
        if self._labels.are_scores:
            # One learning rate then suits any unit. The head is fitted afresh afterwards.
            targets = (targets - targets.mean()) / (float(targets.std()) or 1.0)
            rows = [row | {"labels": score} for row, score in zip(rows, targets[:, 0].tolist(), strict=True)]
            start_at_ridge_fit(model, features, targets)
        else:
            start_at_class_means(model, features, targets)
        if self._encoder.stage().options.freeze_embeddings:
            self._freeze_lower_half()
        seconds = self._policy.encoder_time_share * trial.seconds_left() - self._seconds_for_labelled
        deadline = Deadline(seconds, trial.now)
        raw = self._raw_for_cross_view()
        return self._encoder.fine_tune(trial, FineTuning.name, self._trained, rows, self._plan.steps, deadline, raw)

    def _raw_for_cross_view(self) -> RawText | None:
        """Return the raw text if the plan has the cross-view loss, unless cross-validation speaks against that text."""
        if not (self._plan.cross_view and self._raw):
            return None
        is_asked_for = self._load.cross_view
        if not is_asked_for and self._candidate.raw_text_does_harm(self._trial.policy.margins.labels_over_raw_text):
            logger.warning(
                "In cross-validation, the raw text made the classifier worse, so it may be of another kind than the "
                "labelled text. Trusting the labels, the encoder is fine-tuned without Cross-View Training."
            )
            return None
        return RawText(self._raw, lambda _: self._raw, name=RAW_TEXT)

    def _freeze_lower_half(self) -> None:
        """Freeze the embeddings and the lower layers, which halves the time of a step and costs no accuracy."""
        embeddings, *layers, _head = layer_groups(self._trained.model)
        for group in (embeddings, *layers[: len(layers) // 2]):
            for parameter in group.parameters.values():
                parameter.requires_grad_(False)

    def _task_after_tuning(self, frozen: LinearTask) -> LinearTask:
        """Return the linear problem on the fine-tuned encoder. It has the same members, so the same mix suits it."""
        labelled = self._embedder.embed(self._labelled_examples(), "Embedding labelled texts")
        n_raw = self._plan.raw_texts if frozen.self_trained_rows else 0
        raw = self._embed_raw_texts(n_raw, self._trial.deadline(self._policy.encoder_time_share))
        return self._linear_task(labelled, raw)

    def _longest_texts(self) -> list[Example]:
        labelled = self._trial.request.labelled
        examples = [*labelled.examples, *labelled.held_out, *self._raw]
        return heapq.nlargest(_LONGEST_TEXTS_MEASURED, examples, key=lambda example: len("".join(texts_of(example))))

    def _as_saved(self) -> Trained:
        """Return the model in transformers' own class if that is exact, and if no text has needed windows."""
        trained = self._trained
        longest = max(map(len, encoder_for(*trained).texts(self._longest_texts())))
        if longest > trained.model.config.window_size:
            return trained
        sample = [*self._labelled_examples(), *self._raw][: self._policy.texts_to_check_stock_class]
        return as_stock_class(trained, self._encoder.source.name, self._trial.labelled.task, sample) or trained
