"""Whether the raw text paid: the model with it beside one from the labels alone, on held-out labels."""

import logging
from collections.abc import Mapping
from statistics import fmean

from ...data.examples import Example
from ...runs.reports import Report
from ...tasks.lookup import require_task
from ...training.request import Outcome

logger = logging.getLogger(__name__)

LEAST_HELD_OUT = 25
_FULL_MARKS = {"accuracy": 1, "f1": 1, "las": 1, "pearson": 1, "bleu": 100}


def _overall(scores: Mapping[str, float]) -> float:
    """Return the mean of the tasks' main metrics, each from 0 to 1."""
    shares = []
    for name, value in scores.items():
        metric = name.rpartition("/")[2]
        # Where there are spans, the accuracy of single words is not a main metric.
        is_of_words_in_spans = metric == "accuracy" and name.replace("accuracy", "precision") in scores
        if metric in _FULL_MARKS and not is_of_words_in_spans:
            shares.append(value / _FULL_MARKS[metric])
    return fmean(shares)


def better_of(joint: Outcome, control: Outcome, held_out: list[Example]) -> Outcome:
    """Return the outcome that scores higher on `held_out`. The other one appears only in the training log."""
    task = require_task("cvt", joint.trained.model.config)
    with_raw_text = _overall(task.evaluate(*joint.trained, held_out))
    without_raw_text = _overall(task.evaluate(*control.trained, held_out))
    finding = f"{with_raw_text:.1%} with it and {without_raw_text:.1%} without, on {len(held_out):,} held-out examples"
    if without_raw_text > with_raw_text:
        logger.warning(f"The raw text lowered the validation score: {finding}. Keeping the supervised model.")
        kept_name = "supervised"
        kept = control.after(joint.report.for_log_only())
    else:
        logger.info(f"The raw text did not lower the validation score: {finding}.")
        kept_name = "cross-view"
        kept = joint.followed_by(control.report.for_log_only())
    verdict = Report(
        settings={"raw text": f"{finding}, so the {kept_name} model was kept"},
        details={"control": {"cross-view": with_raw_text, "supervised": without_raw_text, "kept": kept_name}},
    )
    return kept.followed_by(verdict)
