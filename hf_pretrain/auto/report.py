"""What `auto` says of the model that it chose: on the terminal, on the card and in the training log."""

import logging
from dataclasses import dataclass, field
from typing import NamedTuple

from ..hub.cards import DataUse
from ..runs.reports import Report
from ..training.fine_tuning import labels_report
from ..training.request import LabelledData
from . import NAME

logger = logging.getLogger(__name__)

WITHOUT_RAW_TEXT = "without_raw_text"
# The raw text's words are still in such a model's vocabulary, so its card keeps the row of that text.
UNUSED_VECTORS = Report(settings={"word vectors": "saved with the model, but they have no say in its answers"})
# The names of what the model is compared with, by their keys in the training log.
_COMPARED = {
    "tfidf": "TF-IDF",
    "crfsuite": "CRFsuite",
    "commonest_label": "Majority class",
    WITHOUT_RAW_TEXT: "Without the raw text",
}


@dataclass(frozen=True)
class Estimate:
    """This is what cross-validation says of the chosen model.

    Attributes:
        metric: The name of the score, which is a share unless it is `pearson`.
        score: The estimate.
        interval: Its 95% interval.
        n_validated: How many of `unit` it rests on.
        unit: What was held out, in the plural.
        comparisons: The scores of baselines and controls, by the keys of `_COMPARED`.
        routes: The score of every candidate, by its name.
        absolute_errors: In regression, the model's mean absolute error and that of always answering the median.
        brier_scores: Each candidate's mean squared error, where the choice went by that.
        is_before_tuning: Whether it is of the frozen encoder, which was then fine-tuned.
        remarks: Further sentences for the terminal.
        warnings: Reasons to doubt the model or the estimate.
    """

    metric: str
    score: float
    interval: tuple[float, float]
    n_validated: int
    unit: str
    comparisons: dict[str, float]
    routes: dict[str, float]
    absolute_errors: tuple[float, float] | None = None
    brier_scores: dict[str, float] | None = None
    is_before_tuning: bool = False
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_share(self) -> bool:
        return self.metric != "pearson"

    def shown(self, score: float) -> str:
        """Return a score of this metric as people write it."""
        return f"{score:.1%}" if self.is_share else f"{score:.3f}"

    @property
    def source(self) -> str:
        return "cross-validation before fine-tuning" if self.is_before_tuning else "cross-validation"

    @property
    def shown_interval(self) -> str:
        low, high = self.interval
        return f"95% interval {self.shown(low)} to {self.shown(high)}"


class NoEstimate(NamedTuple):
    """This stands for an estimate that would mislead. The reason completes "because ..."."""

    reason: str


def training_report(labelled: LabelledData, n_used: int | None = None, n_all: int | None = None) -> Report:
    """Return the card's row for the labels. Of `n_all` texts, which are by default the examples, `n_used` were used."""
    if not labelled.examples:
        return Report(
            data=[DataUse("training", "the names of the classes", f"{len(labelled.classes):,}, and no label")]
        )
    n_all = n_all or len(labelled.examples)
    if n_used in (None, n_all):
        return labels_report("training", labelled)
    return Report(data=[DataUse("training", labelled.name, f"{n_used:,} of {n_all:,} labelled texts")])


def _raw_text_verdict(estimate: Estimate) -> str:
    """Return a sentence on what the raw text was worth."""
    control = estimate.comparisons[WITHOUT_RAW_TEXT]
    gain = estimate.score - control
    if gain >= 0 and estimate.is_share:
        return f"The raw text added {100 * gain:+.1f} points."
    if gain >= 0:
        return f"The raw text added {gain:+.3f}."
    _, high = estimate.interval
    if control <= high:
        return f"Without the raw text: {estimate.shown(control)}, which is inside the interval and may be chance."
    return f"Without the raw text: {estimate.shown(control)}. Try training on the labelled texts alone."


def _comparison_line(estimate: Estimate) -> str:
    sentences = []
    for key, score in estimate.comparisons.items():
        if key == WITHOUT_RAW_TEXT:
            sentences.append(_raw_text_verdict(estimate))
        else:
            sentences.append(f"{_COMPARED[key]}: {estimate.shown(score)}.")
    return " ".join([*sentences, *estimate.remarks])


def _other_routes(chosen: str, estimate: Estimate) -> dict[str, float]:
    return {name: score for name, score in estimate.routes.items() if name != chosen}


def _message(chosen: str, reasons: list[str], estimate: Estimate) -> str:
    lines = [
        f"Chose {chosen}.",
        *(f"  {reason}" for reason in reasons),
        f"Estimated {estimate.metric}: {estimate.shown(estimate.score)} ({estimate.shown_interval}), "
        f"by {estimate.source} on {estimate.n_validated:,} {estimate.unit}.",
        _comparison_line(estimate),
    ]
    others = [f"{name} {estimate.shown(score)}" for name, score in _other_routes(chosen, estimate).items()]
    if others:
        lines.append(f"Also tried: {'; '.join(others)}.")
    if estimate.absolute_errors is not None:
        error, error_of_median = estimate.absolute_errors
        lines.append(f"Mean absolute error: {error:.4g}. Always answering the median: {error_of_median:.4g}.")
    return "\n".join(lines)


def _card_settings(chosen: str, estimate: Estimate) -> dict[str, object]:
    compared = {_COMPARED[key]: score for key, score in estimate.comparisons.items()}
    compared |= _other_routes(chosen, estimate)
    settings: dict[str, object] = {"route": chosen}
    return settings | {f"for comparison: {name}": f"{score:.4f}" for name, score in compared.items()}


def _card_scores(estimate: Estimate) -> dict[str, dict[str, float]]:
    scores = {estimate.metric: estimate.score}
    interval = estimate.shown_interval
    if estimate.absolute_errors is not None:
        scores["mae"], _ = estimate.absolute_errors
        interval = f"{estimate.metric}'s {interval}"
    return {f"{estimate.n_validated:,} {estimate.unit}, by {estimate.source} ({interval})": scores}


def _log_entry(chosen: str, reasons: list[str], estimate: Estimate) -> dict[str, object]:
    low, high = estimate.interval
    figures = {"estimate": estimate.score, "low": low, "high": high, "judged": estimate.n_validated}
    figures |= estimate.comparisons
    if estimate.absolute_errors is not None:
        figures["mae"], figures["mae_of_the_median"] = estimate.absolute_errors
    entry: dict[str, object] = {"route": chosen, "reasons": reasons, "metric": estimate.metric, "estimate": figures}
    entry["routes"] = estimate.routes
    entry["before_fine_tuning"] = estimate.is_before_tuning
    if estimate.brier_scores is not None:
        entry["brier_scores"] = estimate.brier_scores
    return entry


def _estimate_report(chosen: str, reasons: list[str], estimate: Estimate, left_out: list[str]) -> Report:
    logger.info(_message(chosen, reasons, estimate))
    for warning in estimate.warnings:
        logger.warning(warning)
    entry = _log_entry(chosen, reasons, estimate) | {"left_out": left_out}
    return Report(settings=_card_settings(chosen, estimate), scores=_card_scores(estimate), details={NAME: entry})


def _report_without_estimate(chosen: str, reasons: list[str], why: str, left_out: list[str]) -> Report:
    logger.info(f"Chose {chosen}.")
    logger.warning(f"There is no estimate of the accuracy, because {why}. `review` picks the rows to label next.")
    entry = {"route": chosen, "reasons": reasons, "estimate": None, "no_estimate_because": why, "left_out": left_out}
    return Report(settings={"route": chosen, "estimate": f"none, because {why}"}, details={NAME: entry})


def report(chosen: str, reasons: list[str], estimate: Estimate | NoEstimate, left_out: list[str]) -> Report:
    """Tell the user which candidate was chosen, why, and how good it is, and return the same for the card and log."""
    if isinstance(estimate, NoEstimate):
        result = _report_without_estimate(chosen, reasons, estimate.reason, left_out)
    else:
        result = _estimate_report(chosen, reasons, estimate, left_out)
    if left_out:
        logger.warning(f"To keep to the time limit, auto left out {'; '.join(left_out)}.")
        result.settings["left out for the time limit"] = "; ".join(left_out)
    return result
