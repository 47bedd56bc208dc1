"""What `train` keeps of an earlier model, so that more labels never erase the old."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from .. import auto
from ..data.class_lists import Classes, nearest_name
from ..data.examples import Example
from ..data.labelled import sorted_labels
from ..data.summary import listed
from ..errors import InputError
from ..hub.cards import TRAINING_LOG
from ..hub.loading import ModelName, load_model, model_file
from ..runs.reports import Report
from ..tasks.base import Task
from ..tasks.classification import is_classifier
from ..tasks.lookup import trained_task
from ..tasks.routing import Routing, forget_routing
from ..tasks.tagging import Tagging
from ..training.mixing import mix_in_place
from ..training.request import ModelSource, Outcome, Request

logger = logging.getLogger(__name__)

_SIMILARITY_OF_A_TYPO = 0.75
_MOST_ROWS_OF_A_TYPO = 2
_SETTINGS_OF_LENGTH = {"learning_rate", "max_steps", "num_train_epochs", "min_steps"}


def training_log_of(model: ModelName) -> dict[str, Any]:
    """Return a model's training log, which is empty if no command wrote one."""
    path = model_file(model, TRAINING_LOG)
    if path is not None:
        with suppress(json.JSONDecodeError):
            return json.loads(path.read_text("utf-8"))
    return {}


def _log_of_last_round(out: str | os.PathLike[str]) -> dict[str, Any]:
    folder = Path(out).expanduser()
    return training_log_of(folder) if (folder / TRAINING_LOG).is_file() else {}


def encoder_won_last_round(out: str | os.PathLike[str]) -> bool:
    """Return whether `out` holds a model for which `auto` chose an encoder."""
    log = _log_of_last_round(out)
    return auto.NAME in log and bool(log.get("card", {}).get("base_model"))


def classes_of_last_round(out: str | os.PathLike[str], label_counts: Mapping[str, int]) -> Classes:
    """Return the classes that were named for the model in `out`, unless the labels are all others."""
    named = _log_of_last_round(out).get(auto.CLASSES_KEY)
    labels = set(label_counts)
    if not named or (labels and labels.isdisjoint(named)):
        return {}
    logger.info(f"Keeping the {len(named):,} classes that were named for {out}. To change them, pass --classes.")
    for label in sorted_labels(labels - named.keys()):
        nearest = nearest_name(label, named)
        if SequenceMatcher(None, label.casefold(), nearest.casefold()).ratio() < _SIMILARITY_OF_A_TYPO:
            logger.info(f"{label!r} is a new class.")
        elif label_counts[label] > _MOST_ROWS_OF_A_TYPO:
            logger.warning(f"{label!r} is a new class. If you meant {nearest!r}, correct the label and train again.")
        else:
            # As a class, it would take many of the texts of the one that was meant.
            raise InputError(
                f"{label_counts[label]} row(s) have the label {label!r}, which looks like a slip for {nearest!r}. "
                f"Correct it. If it is a new class, label over {_MOST_ROWS_OF_A_TYPO} rows, or name it in --classes."
            )
    return named


def warn_of_missing_rounds(out: str | os.PathLike[str], n_labels: int) -> None:
    n_before = _log_of_last_round(out).get(auto.LABELS_KEY, 0)
    if n_labels < n_before:
        logger.warning(
            f"The model in {out} had {n_before:,} labels, and this one gets {n_labels:,}. "
            "Give --train the sheet and the file of every round."
        )


def _saved_task(source: ModelSource, wanted: Task) -> Task | None:
    """Return the task of a saved model whose head is of the wanted kind, and has labels that could be lost."""
    if source.is_new or not (is_classifier(wanted) or isinstance(wanted, Tagging)):
        return None
    saved = trained_task(source.config)
    return saved if type(saved) is type(wanted) else None


def task_with_saved_labels(
    wanted: Task, examples: list[Example], source: ModelSource, settings: Mapping[str, Any]
) -> Task:
    """Return the task for `examples`. If they have only some of a saved model's labels, it keeps all of those."""
    saved = _saved_task(source, wanted)
    if saved is None:
        return wanted.fitted(examples, settings)
    if isinstance(saved, Tagging):
        task = wanted.fitted(examples, settings)
        labels = set(task.labels)
    else:
        task = saved
        labels = set(wanted.count_labels(examples))
    missing = [label for label in saved.labels if label not in labels]
    new_labels = sorted(labels.difference(saved.labels))

    if missing and not new_labels:
        if not wanted.by_word:
            logger.info(f"The new rows have no {listed(missing)}. The model keeps those; to drop them, pass --classes.")
        return replace(task, labels=saved.labels)
    is_same_task = bool(labels.intersection(saved.labels) - {"O"})
    if is_same_task and new_labels:
        logger.warning(
            f"{source.name} lacks {listed(new_labels)}, so its head forgets all that it learnt. "
            "To add a class, train on the old and the new rows together."
        )
    return wanted.fitted(examples, settings)


def with_what_was_learnt(request: Request, outcome: Outcome) -> Outcome:
    """Return the outcome of training a saved model on. A classifier from `auto` changes only in proportion.

    Its old labels are not at hand, and training on a few new ones alone would undo their work. So its weights become
    the mean of the old and the new, by their numbers of labels (Wortsman et al. 2022).
    """
    source = request.source
    labelled = request.labelled
    if source.is_new:
        return outcome
    forget_routing(outcome.trained.model.config)
    saved = _saved_task(source, labelled.task)
    if saved is None or not labelled.task.fits_head_of(saved):
        return outcome
    if Routing.of(source.config) is not None:
        logger.warning(f"The thresholds of {source.name} do not hold after more training, so the new model has none.")

    n_old = training_log_of(source.name).get(auto.LABELS_KEY, 0)
    n_new = len(labelled.examples)
    advice = "For the best model, train on the old and the new rows together."
    is_plain = request.raw is None and not _SETTINGS_OF_LENGTH & request.overrides.main.keys()
    new_share = n_new / (n_old + n_new)
    if n_old and is_plain and mix_in_place(outcome.trained.model, load_model(source.name, "cpu")[0], new_share):
        share = f"{new_share:.0%}"
        logger.warning(
            f"Beside {n_old:,} earlier labels, the {n_new:,} new ones move the weights {share} of the way. {advice}"
        )
        report = Report(settings={"share of the new weights": share}, details={auto.LABELS_KEY: n_old + n_new})
        return outcome.followed_by(report)
    logger.warning(f"Training {source.name} on new rows alone can undo what it learnt from the old ones. {advice}")
    return outcome
