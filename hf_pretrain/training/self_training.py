"""Self-training: the model gives pseudo-labels to the raw examples that it is most confident of, and trains again."""

import logging
import math
import random
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..data.copies import text_key
from ..data.examples import Example, texts_of
from ..errors import InputError
from ..runs.run import Run
from ..tasks.base import Task, encoder_for
from ..tasks.classification import Classification
from ..tasks.lookup import require_task
from ..tasks.multi_label import MultiLabel
from .request import Start, Trained

if TYPE_CHECKING:
    from .fine_tuning import FineTuning

logger = logging.getLogger(__name__)

_MOST_PER_LABELLED = 10  # More pseudo-labels would drown the real ones.


def _surest(task: Task, trained: Trained, pool: list[Example], count: int, least: float) -> dict[int, Example]:
    results = list(task.predict(*trained, pool))
    ranked = sorted(range(len(pool)), key=lambda index: -task.confidence(results[index]))[:count]
    return {index: results[index] for index in sorted(ranked) if task.confidence(results[index]) >= least}


def _balanced(
    task: Classification, trained: Trained, gold: list[Example], pool: list[Example], share: float, least: float
) -> list[Example]:
    """The surest of each class, in the proportions of the labelled data."""
    from ..linear.pseudo_labels import surest_label_sets, surest_of_each_class  # SciPy is slow to import.

    logits = torch.stack([output for *_, output, _ in task.run(trained.model, encoder_for(*trained), pool)])
    counts, is_multi_label = task.count_labels(gold), isinstance(task, MultiLabel)
    prior = np.array([counts[label] / len(gold) for label in task.labels], np.float32)
    scores = logits if is_multi_label else logits - logits.mean(1, keepdim=True)
    rows, targets = (surest_label_sets if is_multi_label else surest_of_each_class)(scores.numpy(), prior, share)
    chances, chosen = task.probabilities(logits).numpy(), []
    for row, target in zip(rows, targets > 0, strict=True):
        labels = [label for label, is_given in zip(task.labels, target, strict=True) if is_given]
        if chances[row, target].min(initial=1) >= least:
            texts = dict(zip(("text", "text_pair"), texts_of(pool[row]), strict=False))
            chosen.append(texts | {task.label_key: labels if is_multi_label else labels[0]})
    return chosen


def self_train(stage: "FineTuning", run: Run, start: Start) -> Trained:
    """The last round's model. Every round starts again from the same weights."""
    request, options = stage.request, stage.options
    gold, held_out, given = request.examples, request.held_out, list(request.raw or ())
    # A run that the first release began keeps that release's rounds, of which there were eleven.
    is_old, share, most_rounds = request.has_first_presets, options.self_training_share, options.self_training_rounds
    share = 0.1 if is_old and "self_training_share" not in stage.settings.given else share
    most_rounds = None if is_old and "self_training_rounds" not in stage.settings.given else most_rounds
    known = set(map(text_key, gold if is_old else gold + held_out))
    pool = [example for example in given if text_key(example) not in known and "".join(texts_of(example)).strip()]
    if len(pool) < len(given):
        logger.info(f"{len(given) - len(pool):,} unlabelled text(s) are empty, labelled or held out, and are left out.")
    if not pool and not {*map(text_key, given)} & {*map(text_key, held_out)}:
        raise InputError("The unlabelled data has no new text to label. Give other text with --unlabeled.")
    if not pool:
        logger.warning("Every new unlabelled text is held out, so nothing is self-trained. Give other text too.")
    quota, total = max(math.ceil(share * len(pool)), 1), len(pool)
    rounds = min(math.ceil(total / quota), most_rounds or total)
    added: list[Example] = []
    report: list[dict[str, float]] = []
    for number in range(rounds + 1):
        trained = stage.train(run, start, gold + added, f"round {number}", 1 / (rounds + 1 - number))
        task = require_task(start.name, trained.model.config)
        scores = task.evaluate(*trained, held_out) if held_out else {}
        scores.pop("examples", None)
        report.append({"round": number, "model_labelled": len(added), "unlabelled": total - len(added)} | scores)
        metrics = "".join(f", {name} {value:.4f}" for name, value in scores.items())
        logger.info(f"Round {number}: {len(added):,} pseudo-labels, {total - len(added):,} left{metrics}")
        if number == rounds:
            break
        if isinstance(task, Classification) and not is_old:
            chosen = _balanced(task, trained, gold, pool, min(share * (number + 1), 1), options.self_training_threshold)
            chosen = random.Random(request.seed).sample(chosen, min(len(chosen), _MOST_PER_LABELLED * len(gold)))
        else:
            moved = _surest(task, trained, pool, quota, options.self_training_threshold)
            chosen = [*added, *moved.values()] if moved else []
            pool = [example for index, example in enumerate(pool) if index not in moved]
        if not chosen:
            break
        added = chosen
    run.reports["self-training"] = report
    run.facts.data.append(("self-training", "the unlabelled text", f"{len(added):,} model-labelled examples"))
    return trained
