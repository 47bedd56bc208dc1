"""Whether the raw text paid: the model with it beside one from the labels alone, on held-out labels."""

import logging
from collections.abc import Mapping
from statistics import fmean

from ...data.examples import Example
from ...runs.run import Run
from ...tasks.lookup import require_task
from ...training.request import Trained

logger = logging.getLogger(__name__)

LEAST_HELD_OUT = 25
_FULL_MARKS = {"accuracy": 1, "f1": 1, "las": 1, "pearson": 1, "bleu": 100}


def _overall(scores: Mapping[str, float]) -> float:
    """The mean of the tasks' main metrics. Where there are spans, the accuracy of single words is not one."""
    return fmean(
        value / _FULL_MARKS[metric]
        for name, value in scores.items()
        if (metric := name.rpartition("/")[2]) in _FULL_MARKS
        and not (metric == "accuracy" and name.replace("accuracy", "precision") in scores)
    )


def better_of(run: Run, joint: Trained, control: Trained, control_run: Run, held_out: list[Example]) -> Trained:
    """If that is the control, `run` takes over what `control_run` has recorded."""
    task = require_task("cvt", joint.model.config)
    with_raw, without = (_overall(task.evaluate(*one, held_out)) for one in (joint, control))
    kept = "supervised" if without > with_raw else "cross-view"
    run.reports["control"] = {"cross-view": with_raw, "supervised": without, "kept": kept}
    found = f"{with_raw:.1%} with it and {without:.1%} without, on {len(held_out):,} held-out examples"
    if kept == "supervised":
        logger.warning(f"The raw text lowered the validation score: {found}. Keeping the supervised model.")
        run.facts.data, run.facts.settings = control_run.facts.data, control_run.facts.settings
    else:
        logger.info(f"The raw text did not lower the validation score: {found}.")
    run.results |= control_run.results
    run.facts.settings["raw text"] = f"{found}, so the {kept} model was kept"
    return control if kept == "supervised" else joint
