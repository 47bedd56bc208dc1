"""`auto` for whole texts: which routes are tried, and the estimate for the one that is chosen."""

import heapq
import logging
import random
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from ..data.copies import text_key
from ..data.examples import Example, texts_of
from ..data.summary import listed
from ..evaluation import bootstrap
from .choice import Choice, Route
from .encoder import open_encoder_route
from .report import WITHOUT_RAW_TEXT, Estimate
from .text_candidates import TextCandidate
from .text_routes import EncoderRoute, WordRoute
from .trial import Trial

logger = logging.getLogger(__name__)


def _raw_sample_size(trial: Trial) -> int:
    policy = trial.policy.texts
    for_the_time = min(policy.raw_texts_per_minute * trial.run.budget.seconds / 60, policy.most_raw_texts)
    return max(int(for_the_time), policy.fewest_raw_texts)


def _raw_sample(trial: Trial) -> list[Example]:
    """Return raw texts in random order, without those that are empty, labelled or held out."""
    labelled = trial.request.labelled
    taken = {text_key(example) for example in chain(labelled.examples, labelled.held_out)}
    new_examples = (row for row in chain(trial.request.raw or (), labelled.pool) if text_key(row) not in taken)
    new_texts = (tuple(texts_of(example)) for example in new_examples)
    with_words = (texts for texts in new_texts if "".join(texts).strip())
    rng = random.Random(trial.request.setup.seed)
    # This draws a sample in one pass, and holds no more than the sample.
    sample = dict.fromkeys(heapq.nsmallest(_raw_sample_size(trial), with_words, key=lambda _: rng.random()))

    texts_per_example = len(texts_of(labelled.examples[0]))
    usable = [texts for texts in sample if len(texts) == texts_per_example]
    if len(usable) < len(sample):
        logger.warning(
            "Some raw texts get no pseudo-label: the labelled and the raw texts must both be pairs, or both be single."
        )
    return [dict(zip(("text", "text_pair"), texts, strict=False)) for texts in usable]


class TextProblem:
    """This is the choice of a classifier or a regressor. Making it cross-validates the baseline."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._task = trial.labelled.task
        self._raw = _raw_sample(trial)
        self._word_route = WordRoute(trial, self._raw)
        self._labels = self._word_route.labels
        self._tfidf_score = self._cross_validate_tfidf()

    def _cross_validate_tfidf(self) -> float:
        examples = self._trial.labelled.examples
        folds = self._word_route.folds
        rows = np.concatenate(folds)
        answers = self._task.baseline_held_out(examples, self._labels.groups, folds)
        if self._labels.are_scores:
            return self._labels.of(rows).score(np.array(answers))
        expected = [examples[row][self._task.label_key] for row in rows]
        _, items = self._task.items(examples)
        return bootstrap.score(bootstrap.item_counts(answers, expected, items))

    def routes(self) -> Iterator[Route[TextCandidate]]:
        """Yield the routes, the simplest first."""
        yield self._word_route
        for_pseudo_labels = [] if self._labels.are_scores else self._raw
        make_route = partial(EncoderRoute, self._trial, self._labels, for_pseudo_labels)
        encoder_route = open_encoder_route(self._trial, make_route)
        if encoder_route is not None:
            yield encoder_route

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
        comparisons = {"tfidf": self._tfidf_score}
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
