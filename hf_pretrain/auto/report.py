"""What `auto` says of the classifier or regressor that it chose, on the terminal and on the card."""

import logging

import numpy as np

from ..data.examples import texts_of
from ..data.summary import listed
from ..evaluation import bootstrap
from ..evaluation.baselines import tfidf_held_out, tfidf_held_out_scores
from ..evaluation.folds import make_folds, strata_of
from ..linear.calibration import is_regression
from ..runs.run import Run
from ..training.request import Request
from .estimates import Candidate, counts_of

logger = logging.getLogger(__name__)

_LABELS_FOR_ESTIMATE = 40
_COMPARED = {"tfidf": "TF-IDF", "commonest_label": "the majority class", "without_raw_text": "without the raw text"}


def tfidf_estimate(request: Request, candidate: Candidate) -> float:
    """Return the baseline's score on the folds of the word route."""
    targets = candidate.all_targets
    texts = [" ".join(texts_of(example)) for example in request.examples]
    folds = make_folds(strata_of(targets), candidate.all_groups, request.seed)
    expected = targets[np.concatenate(folds)]
    if is_regression(targets):
        return bootstrap.correlation(tfidf_held_out_scores(texts, targets[:, 0], folds), expected[:, 0])
    chosen = tfidf_held_out(texts, targets > 0.5, folds, candidate.is_multi_label)[1]
    return bootstrap.score(counts_of(chosen, expected))


def _raw_text_verdict(estimate: dict[str, float]) -> str:
    if (without := estimate.get("without_raw_text")) is None:
        return "No raw text was used."
    if (gain := estimate["estimate"] - without) >= 0:
        return f"The raw text added {100 * gain:+.1f} points."
    if without <= estimate["high"]:
        return f"Without the raw text: {without:.1%}, which is inside the interval and may be chance."
    return f"Without the raw text: {without:.1%}. Try training on the labelled texts alone."


def _unit(request: Request, plain: str) -> str:
    """Return what the estimate's interval counts as independent."""
    return "groups of labelled texts" if any("group" in example for example in request.examples) else plain


def _report_classes(run: Run, request: Request, best: Candidate, tfidf: float) -> tuple[str, dict[str, float]]:
    metric = request.task.items(request.examples)[0]
    chosen = best.chosen()
    estimate = best.estimate(chosen) | {"tfidf": tfidf}
    interval = f"95% interval {estimate['low']:.1%} to {estimate['high']:.1%}"
    where = f"{estimate['judged']:,} {_unit(request, 'labelled texts')}, by cross-validation ({interval})"
    run.facts.scores[where] = {metric: estimate["estimate"]}
    logger.info(
        f"Chose {best.name}.\nEstimated {metric}: {estimate['estimate']:.1%} ({interval}), "
        f"by cross-validation on {estimate['judged']:,} {_unit(request, 'labels')}.\nTF-IDF: {tfidf:.1%}. "
        f"Majority class: {estimate['commonest_label']:.1%}. {_raw_text_verdict(estimate)}"
    )
    truths = best.all_targets[best.rows] > 0.5
    if missed := [request.task.labels[index] for index in np.flatnonzero(truths.any(0) & ~(truths & chosen).any(0))]:
        logger.warning(f"Cross-validation never correctly predicted {listed(missed)}. Label more texts of each.")
    return metric, estimate


def _report_scores(run: Run, request: Request, best: Candidate, tfidf: float) -> tuple[str, dict[str, float]]:
    predicted = best.predicted()
    expected = best.all_targets[best.rows, 0]
    groups = best.all_groups[best.rows]
    low, high = bootstrap.correlation_interval(predicted, expected, groups)
    estimate = {"estimate": bootstrap.correlation(predicted, expected), "low": low, "high": high}
    estimate |= {"judged": len(set(groups)), "tfidf": tfidf, "mae": float(np.abs(predicted - expected).mean())}
    estimate["mae_of_the_median"] = float(np.abs(np.median(expected) - expected).mean())
    compared = f"TF-IDF: {tfidf:.3f}."
    if len(best.control) < len(best.scores):
        estimate["without_raw_text"] = bootstrap.correlation(best.predicted(best.control), expected)
        compared += f" Without the raw text: {estimate['without_raw_text']:.3f}."
    interval = f"95% interval {low:.3f} to {high:.3f}"
    where = f"{estimate['judged']:,} {_unit(request, 'labelled texts')}, by cross-validation (pearson's {interval})"
    run.facts.scores[where] = {"pearson": estimate["estimate"], "mae": estimate["mae"]}
    logger.info(
        f"Chose {best.name}.\nEstimated pearson: {estimate['estimate']:.3f} ({interval}), "
        f"by cross-validation on {estimate['judged']:,} {_unit(request, 'labels')}.\n{compared}\n"
        f"Mean absolute error: {estimate['mae']:.4g}. Always answering the median: {estimate['mae_of_the_median']:.4g}."
    )
    return "pearson", estimate


def report(run: Run, request: Request, best: Candidate, errors: dict[str, float], tfidf: float) -> None:
    """`errors` are each route's mean squared error, of its probabilities or its scores."""
    describe = _report_scores if is_regression(best.all_targets) else _report_classes
    metric, estimate = describe(run, request, best, tfidf)
    run.reports["auto"] = {"route": best.name, "metric": metric, "estimate": estimate, "brier_scores": errors}
    run.facts.settings["route"] = best.name
    for key, name in _COMPARED.items():
        if key in estimate:
            run.facts.settings[f"for comparison: {name}"] = f"{estimate[key]:.4f}"
    if estimate["judged"] < _LABELS_FOR_ESTIMATE:
        unit = _unit(request, "different labelled texts")
        logger.warning(f"With under {_LABELS_FOR_ESTIMATE} {unit}, the estimate is unreliable.")
