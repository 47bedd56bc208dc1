"""`auto` for whole texts: which routes are tried, and the estimate for the one that is chosen."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ..data.copies import text_key
from ..data.examples import Example
from ..data.summary import listed
from ..evaluation import bootstrap
from ..evaluation.folds import Indices
from ..training.heads.class_weights import has_one_class_each
from ..training.heads.ridge import targets_of
from .choice import Choice, Route
from .encoder import OpenedEncoder
from .names import unlabelled_classes
from .report import WITHOUT_RAW_TEXT, Estimate, NoEstimate
from .sentence_route import SentenceRoute
from .text_candidates import Labels, TextCandidate
from .trial import Trial
from .word_route import WordRoute


class TextProblem:
    """This is the choice of a classifier or a regressor. Making it cross-validates the baseline."""

    def __init__(self, trial: Trial, encoder: OpenedEncoder | None, raw: list[Example]) -> None:
        self._trial = trial
        self._task = trial.labelled.task
        self._encoder = encoder
        self._raw = raw
        self._word_route = None
        self._tfidf_score = None
        examples = trial.labelled.examples
        if trial.word_model is None:
            indices = [{"labels": self._task.ids[example["label"]]} for example in examples]
            self._labels = Labels.of_examples(examples, targets_of(indices, len(self._task.labels)), trial)
            return
        time_share = 1.0 if encoder is None else trial.policy.texts.word_route_time_share
        self._word_route = WordRoute(trial, raw, time_share)
        self._labels = self._word_route.labels
        if not unlabelled_classes(trial.labelled) and self._why_no_estimate(self._labels) is None:
            self._tfidf_score = self._cross_validate_tfidf(self._word_route.folds)

    def _cross_validate_tfidf(self, folds: list[Indices]) -> float | None:
        examples = self._trial.labelled.examples
        held_out_answers = partial(self._task.baseline_held_out, examples, self._labels.groups, folds)
        answers = self._trial.baseline_in_time(held_out_answers)
        if answers is None:
            return None
        rows = np.concatenate(folds)
        is_random = ~self._labels.is_chosen[rows]
        rows = rows[is_random]
        answers = list(compress(answers, is_random))
        if self._labels.are_scores:
            return self._labels.of(rows).score(np.array(answers))
        expected = [examples[row][self._task.label_key] for row in rows]
        _, items = self._task.items(examples)
        return bootstrap.score(bootstrap.item_counts(answers, expected, items))

    def routes(self) -> Iterator[Route[TextCandidate]]:
        """Yield the routes, the simplest first."""
        if self._word_route is not None:
            yield self._word_route
        if self._encoder is None:
            return
        if self._word_route is None or self._trial.has_time_for_encoder(self._encoder.encoder.name):
            yield SentenceRoute(self._trial, self._encoder, self._labels, self._raw)

    def _why_no_estimate(self, labels: Labels) -> str | None:
        """Return the reason why cross-validation on these labels says nothing of new texts, if there is one."""
        labelled = self._trial.labelled
        if not labelled.examples:
            return "there are no labels"
        n_random = len(set(labels.groups[~labels.is_chosen]))
        fewest = self._trial.policy.texts.fewest_random_labels
        if n_random < fewest and (labels.is_chosen.any() or labelled.classes):
            return f"it takes {fewest} labelled texts that no model picked, and there are {n_random}"
        if labels.is_chosen.any() or not has_one_class_each(self._task):
            return None
        texts_per_class = Counter(label for label, _ in {(row["label"], text_key(row)) for row in labelled.examples})
        if 2 * list(texts_per_class.values()).count(1) > texts_per_class.total():
            return "most labelled texts are the only one of their class, and cannot be held out"
        return None

    def estimate(self, choice: Choice[TextCandidate]) -> Estimate | NoEstimate:
        best = choice.best
        reason = self._why_no_estimate(best.labels)
        if reason is not None:
            return NoEstimate(reason)
        has_groups = any("group" in example for example in self._trial.labelled.examples)
        unit = "groups of labelled texts" if has_groups else "labelled texts"
        labels, answers = _on_random_rows(best, best.answers)
        n_validated = len(set(labels.groups))
        warnings = self._never_predicted(best)
        fewest = self._trial.policy.texts.labels_for_estimate
        if n_validated < fewest:
            warnings.append(f"With under {fewest} different {unit}, the estimate is unreliable.")

        routes = {}
        brier_scores = {}
        for candidate in choice.candidates:
            if not candidate.labels.is_chosen.all():
                routes[candidate.name] = _score(candidate, candidate.answers)
            brier_scores[candidate.name] = float(candidate.squared_errors(candidate.rows).mean())
        return Estimate(
            metric=self._metric(),
            score=routes[best.name],
            interval=labels.interval(answers),
            n_validated=n_validated,
            unit=unit,
            comparisons=self._comparisons(best),
            routes=routes,
            absolute_errors=_absolute_errors(best),
            brier_scores=brier_scores,
            is_before_tuning=best.is_tuned_later,
            remarks=_remarks(best),
            warnings=warnings,
        )

    def _metric(self) -> str:
        if self._labels.are_scores:
            return "pearson"
        metric, _ = self._task.items(self._trial.labelled.examples)
        return metric

    def _comparisons(self, best: TextCandidate) -> dict[str, float]:
        labels, _ = _on_random_rows(best, best.answers)
        comparisons = {}
        if self._tfidf_score is not None:
            comparisons["tfidf"] = self._tfidf_score
        if not labels.are_scores:
            always_majority = np.zeros(labels.targets.shape, bool)
            always_majority[:, labels.targets.sum(0).argmax()] = True
            comparisons["commonest_label"] = labels.score(always_majority)
        # Chosen texts lie between the classes, so heads that have only those are no fair control.
        if best.uses_raw_text and best.supervised_heads and not best.labels.is_chosen.any():
            comparisons[WITHOUT_RAW_TEXT] = _score(best, best.answers_without_raw_text())
        return comparisons

    def _never_predicted(self, best: TextCandidate) -> list[str]:
        """Return a warning if cross-validation got some label right for no text."""
        if best.labels.are_scores:
            return []
        truths = best.labels.truths
        was_found = (truths & best.answers).any(0)
        # Chosen texts are hard, and missing one or two of them says little.
        fewest = self._trial.policy.texts.labels_per_class_to_tune if best.labels.is_chosen.any() else 1
        missed = [self._task.labels[index] for index in np.flatnonzero((truths.sum(0) >= fewest) & ~was_found)]
        if not missed:
            return []
        return [f"Cross-validation never correctly predicted {listed(missed)}. Label more texts of each."]


def _on_random_rows(candidate: TextCandidate, answers: NDArray) -> tuple[Labels, NDArray]:
    """Return the labels and the answers of the rows that no model picked. Those that one did are harder."""
    rows = np.flatnonzero(~candidate.labels.is_chosen)
    return candidate.labels.of(rows), answers[rows]


def _score(candidate: TextCandidate, answers: NDArray) -> float:
    labels, answers = _on_random_rows(candidate, answers)
    return labels.score(answers)


def _remarks(best: TextCandidate) -> list[str]:
    remarks = []
    if not (best.uses_raw_text or best.labels.are_scores):
        remarks.append("No raw text was used.")
    if best.labels.is_chosen.any():
        remarks.append("The rows that review picked for a reason are learnt from, but not scored.")
    return remarks


def _absolute_errors(candidate: TextCandidate) -> tuple[float, float] | None:
    """Return a regressor's mean absolute error, and that of always answering the median."""
    if not candidate.labels.are_scores:
        return None
    expected = candidate.labels.targets[:, 0]
    error = np.abs(candidate.answers - expected).mean()
    error_of_median = np.abs(np.median(expected) - expected).mean()
    return float(error), float(error_of_median)
