"""Self-training: the model labels the raw examples that it is surest of, and is trained again with them."""

import logging
import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from ..data.examples import Example, texts_of
from ..errors import InputError
from .fitting import Fitting
from .tasks.base import Result, Task

logger = logging.getLogger(__name__)

TASKS = ("classification", "tagging")


def _key(example: Example) -> tuple[str, ...]:
    return tuple(texts_of(example))


def _confidence(result: Result) -> float:
    """The top probability, averaged over a sentence's words. One that was cut short is never chosen."""
    scores = result["scores"] if "scores" in result else [result["score"]]
    return -1.0 if None in scores else fmean(scores)


def self_train(fitting: Fitting, gold: list[Example], unlabeled: Iterable[Example]) -> tuple[Any, Any, Task]:
    """The last round's model, tokenizer and task. Every round starts again from the same weights."""
    run, options = fitting.run, fitting.settings.options
    known, given = set(map(_key, gold)), list(unlabeled)
    pool = [example for example in given if _key(example) not in known and "".join(_key(example)).strip()]
    if len(pool) < len(given):
        logger.info(f"{len(given) - len(pool):,} unlabelled text(s) are empty or already labelled, and are left out.")
    if not pool:
        raise InputError("The unlabelled data has no new text to label. Give other text with --unlabeled.")
    quota = math.ceil(options.self_training_share * len(pool))
    rounds = min(math.ceil(len(pool) / quota), options.self_training_rounds or len(pool))
    added: list[Example] = []
    report: list[dict[str, float]] = []
    for number in range(rounds + 1):
        model, tokenizer, task = fitting.fit(gold + added, f"round {number}", 1 / (rounds + 1 - number))
        scores = task.evaluate(model, tokenizer, fitting.held_out) if fitting.held_out else {}
        scores.pop("examples", None)
        report.append({"round": number, "model_labelled": len(added), "unlabelled": len(pool)} | scores)
        measures = "".join(f", {name} {value:.4f}" for name, value in scores.items())
        logger.info(f"Round {number}: {len(added):,} model-labelled examples, {len(pool):,} left{measures}")
        results = list(task.predict(model, tokenizer, pool)) if number < rounds else []
        confidences = list(map(_confidence, results))
        surest = sorted(range(len(results)), key=lambda index: -confidences[index])[:quota]
        if not (moved := {index for index in surest if confidences[index] >= options.self_training_threshold}):
            break
        added += [results[index] for index in sorted(moved)]
        pool = [example for index, example in enumerate(pool) if index not in moved]
    run.history["self-training"] = report
    run.facts.data.append(("self-training", "the unlabelled text", f"{len(added):,} model-labelled examples"))
    return model, tokenizer, task
