"""Self-training: the model gives pseudo-labels to the raw examples that it is most confident of, and trains again."""

import logging
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt

from ..data.copies import text_key
from ..data.examples import Example, texts_of
from ..errors import InputError
from ..hub.cards import DataUse
from ..runs.reports import Report
from ..tasks.base import Task, encoder_for
from ..tasks.classification import Classification
from ..tasks.lookup import require_task
from ..tasks.multi_label import MultiLabel
from .request import Outcome, Request, Trained
from .settings import Options

logger = logging.getLogger(__name__)

# It trains a new model on these examples, under this name, in this share of the time that is left.
Train = Callable[[list[Example], str, float], Outcome]

_MOST_PER_LABELLED = 10  # More pseudo-labels would drown the real ones.


@dataclass(frozen=True)
class SelfTrainingOptions(Options):
    self_training_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    self_training_rounds: PositiveInt | None = 3
    self_training_threshold: float = 0.0


def _new_texts(request: Request) -> list[Example]:
    """Return the raw examples that may get a pseudo-label."""
    labelled = request.labelled
    raw = list(request.raw or ())
    held_out_keys = set(map(text_key, labelled.held_out))
    taken = set(map(text_key, labelled.examples))
    if not request.setup.rules.self_trains_on_held_out_texts:
        taken |= held_out_keys

    new = [example for example in raw if text_key(example) not in taken and "".join(texts_of(example)).strip()]
    if len(new) < len(raw):
        logger.info(f"{len(raw) - len(new):,} unlabelled text(s) are empty, labelled or held out, and are left out.")
    if not new:
        if held_out_keys.isdisjoint(map(text_key, raw)):
            raise InputError("The unlabelled data has no new text to label. Give other text with --unlabeled.")
        logger.warning("Every new unlabelled text is held out, so nothing is self-trained. Give other text too.")
    return new


class SelfTraining:
    """These are the rounds of one self-training. Every round starts again from the same weights."""

    def __init__(self, request: Request, options: SelfTrainingOptions) -> None:
        self._request = request
        self._options = options
        self._gold = request.labelled.examples
        self._pool = _new_texts(request)  # The texts that can still be chosen.
        self._n_texts = len(self._pool)
        self._texts_per_round = max(math.ceil(options.self_training_share * self._n_texts), 1)

    def _round_count(self) -> int:
        """Return the number of rounds after round 0, which has the labels alone."""
        rounds_for_all_texts = math.ceil(self._n_texts / self._texts_per_round)
        if self._options.self_training_rounds is None:
            return rounds_for_all_texts
        return min(rounds_for_all_texts, self._options.self_training_rounds)

    def run(self, train: Train) -> Outcome:
        """Return the last round's model, with a report of all the rounds."""
        last_round = self._round_count()
        pseudo_labelled: list[Example] = []
        report = Report()
        summaries = []
        for number in range(last_round + 1):
            trainings_left = last_round + 1 - number
            outcome = train(self._gold + pseudo_labelled, f"round {number}", 1 / trainings_left)
            report += outcome.report
            task = require_task(self._request.source.name, outcome.trained.model.config)
            summaries.append(self._summary(number, task, outcome.trained, len(pseudo_labelled)))
            if number == last_round:
                break

            if isinstance(task, Classification) and self._request.setup.rules.balances_pseudo_labels:
                chosen = self._balanced(task, outcome.trained, rounds_done=number + 1)
            else:
                chosen = self._extended(task, outcome.trained, pseudo_labelled)
            if not chosen:
                break
            pseudo_labelled = chosen

        use = DataUse("self-training", "the unlabelled text", f"{len(pseudo_labelled):,} model-labelled examples")
        report += Report(data=[use], details={"self-training": summaries})
        return Outcome(outcome.trained, report)

    def _summary(self, number: int, task: Task, trained: Trained, n_pseudo_labels: int) -> dict[str, float]:
        """Score a round's model, log that, and return it for the training log."""
        held_out = self._request.labelled.held_out
        scores: dict[str, float] = {}
        if held_out:
            scores = task.evaluate(*trained, held_out)
            scores.pop("examples", None)
        n_left = self._n_texts - n_pseudo_labels
        metrics = "".join(f", {name} {value:.4f}" for name, value in scores.items())
        logger.info(f"Round {number}: {n_pseudo_labels:,} pseudo-labels, {n_left:,} left{metrics}")
        return {"round": number, "model_labelled": n_pseudo_labels, "unlabelled": n_left, **scores}

    def _extended(self, task: Task, trained: Trained, pseudo_labelled: list[Example]) -> list[Example]:
        """Return `pseudo_labelled` and the most confident texts, which leave the pool; nothing if there are none."""
        results = list(task.predict(*trained, self._pool))
        confidences = [task.confidence(result) for result in results]
        ranked = sorted(range(len(results)), key=lambda row: -confidences[row])
        threshold = self._options.self_training_threshold
        chosen = {row for row in ranked[: self._texts_per_round] if confidences[row] >= threshold}
        if not chosen:
            return []
        self._pool = [example for row, example in enumerate(self._pool) if row not in chosen]
        return pseudo_labelled + [results[row] for row in sorted(chosen)]

    def _balanced(self, task: Classification, trained: Trained, rounds_done: int) -> list[Example]:
        """Return the most confident texts of each class, chosen afresh, in the proportions of the labelled data."""
        # SciPy is slow to import.
        from ..linear.pseudo_labels import most_confident_label_sets, most_confident_of_each_class

        outputs = task.run(trained.model, encoder_for(*trained), self._pool)
        logits = torch.stack([output for _, _, output, _ in outputs])  # (texts, labels)
        counts = task.count_labels(self._gold)
        prior = np.array([counts[label] / len(self._gold) for label in task.labels], np.float32)
        share = min(self._options.self_training_share * rounds_done, 1)
        if isinstance(task, MultiLabel):
            rows, targets = most_confident_label_sets(logits.numpy(), prior, share)
        else:
            centred = logits - logits.mean(1, keepdim=True)
            rows, targets = most_confident_of_each_class(centred.numpy(), prior, share)

        probabilities = task.probabilities(logits).numpy()
        chosen = []
        for row, is_given in zip(rows, targets > 0, strict=True):
            if probabilities[row, is_given].min(initial=1) < self._options.self_training_threshold:
                continue
            labels = [task.labels[index] for index in np.flatnonzero(is_given)]
            example: Example = dict(zip(("text", "text_pair"), texts_of(self._pool[row]), strict=False))
            example[task.label_key] = labels if isinstance(task, MultiLabel) else labels[0]
            chosen.append(example)
        count = min(len(chosen), _MOST_PER_LABELLED * len(self._gold))
        return random.Random(self._request.setup.seed).sample(chosen, count)
