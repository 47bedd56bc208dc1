"""`auto` for whole texts: which routes are tried, and the estimate for the one that is chosen."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..data.examples import Example
from ..data.summary import listed
from ..evaluation import bootstrap
from .choice import Choice, Route
from .encoder import OpenedEncoder
from .report import WITHOUT_RAW_TEXT, Estimate
from .sentence_route import SentenceRoute
from .text_candidates import TextCandidate
from .trial import Trial
from .word_route import WordRoute


class TextProblem:
    """This is the choice of a classifier or a regressor. Making it cross-validates the baseline."""

    def __init__(self, trial: Trial, encoder: OpenedEncoder | None, raw: list[Example]) -> None:
        self._trial = trial
        self._task = trial.labelled.task
        self._encoder = encoder
        self._raw = raw
        time_share = 1.0 if encoder is None else trial.policy.texts.word_route_time_share
        self._word_route = WordRoute(trial, raw, time_share)
        self._labels = self._word_route.labels
        self._tfidf_score = self._cross_validate_tfidf()

    def _cross_validate_tfidf(self) -> float | None:
        examples = self._trial.labelled.examples
        folds = self._word_route.folds
        rows = np.concatenate(folds)
        held_out_answers = partial(self._task.baseline_held_out, examples, self._labels.groups, folds)
        answers = self._trial.baseline_in_time(held_out_answers)
        if answers is None:
            return None
        if self._labels.are_scores:
            return self._labels.of(rows).score(np.array(answers))
        expected = [examples[row][self._task.label_key] for row in rows]
        _, items = self._task.items(examples)
        return bootstrap.score(bootstrap.item_counts(answers, expected, items))

    def routes(self) -> Iterator[Route[TextCandidate]]:
        """Yield the routes, the simplest first."""
        yield self._word_route
        if self._encoder is not None and self._trial.has_time_for_encoder(self._encoder.encoder.name):
            yield SentenceRoute(self._trial, self._encoder, self._labels, self._raw)

    def estimate(self, choice: Choice[TextCandidate]) -> Estimate:
        best = choice.best
        has_groups = any("group" in example for example in self._trial.labelled.examples)
        unit = "groups of labelled texts" if has_groups else "labelled texts"
        n_validated = len(set(best.labels.groups))
        warnings = self._never_predicted(best)
        fewest = self._trial.policy.texts.labels_for_estimate
        if n_validated < fewest:
            warnings.append(f"With under {fewest} different {unit}, the estimate is unreliable.")

        routes = {}
        brier_scores = {}
        for candidate in choice.candidates:
            routes[candidate.name] = candidate.labels.score(candidate.answers)
            brier_scores[candidate.name] = float(candidate.squared_errors(candidate.rows).mean())
        return Estimate(
            metric=self._metric(),
            score=routes[best.name],
            interval=best.labels.interval(best.answers),
            n_validated=n_validated,
            unit=unit,
            comparisons=self._comparisons(best),
            routes=routes,
            absolute_errors=_absolute_errors(best),
            brier_scores=brier_scores,
            is_before_tuning=best.is_tuned_later,
            remarks=[] if best.uses_raw_text or best.labels.are_scores else ["No raw text was used."],
            warnings=warnings,
        )

    def _metric(self) -> str:
        if self._labels.are_scores:
            return "pearson"
        metric, _ = self._task.items(self._trial.labelled.examples)
        return metric

    def _comparisons(self, best: TextCandidate) -> dict[str, float]:
        labels = best.labels
        comparisons = {}
        if self._tfidf_score is not None:
            comparisons["tfidf"] = self._tfidf_score
        if not labels.are_scores:
            always_majority = np.zeros(labels.targets.shape, bool)
            always_majority[:, labels.targets.sum(0).argmax()] = True
            comparisons["commonest_label"] = labels.score(always_majority)
        if best.uses_raw_text:
            comparisons[WITHOUT_RAW_TEXT] = labels.score(best.answers_without_raw_text())
        return comparisons

    def _never_predicted(self, best: TextCandidate) -> list[str]:
        """Return a warning if cross-validation got some label right for no text."""
        if best.labels.are_scores:
            return []
        truths = best.labels.truths
        was_found = (truths & best.answers).any(0)
        missed = [self._task.labels[index] for index in np.flatnonzero(truths.any(0) & ~was_found)]
        if not missed:
            return []
        return [f"Cross-validation never correctly predicted {listed(missed)}. Label more texts of each."]


def _absolute_errors(candidate: TextCandidate) -> tuple[float, float] | None:
    """Return a regressor's mean absolute error, and that of always answering the median."""
    if not candidate.labels.are_scores:
        return None
    expected = candidate.labels.targets[:, 0]
    error = np.abs(candidate.answers - expected).mean()
    error_of_median = np.abs(np.median(expected) - expected).mean()
    return float(error), float(error_of_median)
