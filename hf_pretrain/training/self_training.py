"""Self-training: the model gives pseudo-labels to the raw examples that it is most confident of, and trains again."""

import logging
import math
from typing import TYPE_CHECKING

from ..data.examples import Example, texts_of
from ..errors import InputError
from ..tasks.lookup import require_task
from .request import Start, Trained
from .run import Run

if TYPE_CHECKING:
    from .fine_tuning import FineTuning

logger = logging.getLogger(__name__)


def _key(example: Example) -> tuple[str, ...]:
    return tuple(texts_of(example))


def self_train(stage: "FineTuning", run: Run, start: Start) -> Trained:
    """The last round's model. Every round starts again from the same weights."""
    options, gold, held_out = stage.options, stage.request.examples, stage.request.held_out
    known, given = set(map(_key, gold)), list(stage.request.raw or ())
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
        model, tokenizer = stage.train(run, start, gold + added, f"round {number}", 1 / (rounds + 1 - number))
        task = require_task(start.name, model.config)
        scores = task.evaluate(model, tokenizer, held_out) if held_out else {}
        scores.pop("examples", None)
        report.append({"round": number, "model_labelled": len(added), "unlabelled": len(pool)} | scores)
        metrics = "".join(f", {name} {value:.4f}" for name, value in scores.items())
        logger.info(f"Round {number}: {len(added):,} pseudo-labels, {len(pool):,} left{metrics}")
        results = list(task.predict(model, tokenizer, pool)) if number < rounds else []
        confidences = list(map(task.confidence, results))
        ranked = sorted(range(len(results)), key=lambda index: -confidences[index])[:quota]
        if not (moved := {index for index in ranked if confidences[index] >= options.self_training_threshold}):
            break
        added += [results[index] for index in sorted(moved)]
        pool = [example for index, example in enumerate(pool) if index not in moved]
    run.reports["self-training"] = report
    run.facts.data.append(("self-training", "the unlabelled text", f"{len(added):,} model-labelled examples"))
    return Trained(model, tokenizer)
