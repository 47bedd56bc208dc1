"""`auto` for tags: which routes are tried, and the estimate for the one that is chosen."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..evaluation import bootstrap
from ..tasks.tagging import Tagging
from .choice import Choice, Route
from .encoder import OpenedEncoder
from .report import Estimate
from .tag_candidates import TagCandidate, TagFolds, score_on
from .tag_routes import CrossViewRoute, EncoderRoute, WordRoute
from .trial import Trial
from .work import plan_cross_view_steps

_CHOSEN_ROWS = "Most rows from review are harder than other texts, so the estimate is on the low side."


class TagProblem:
    """This is the choice of a tagger. Making it cross-validates the baseline."""

    def __init__(self, trial: Trial, task: Tagging, encoder: OpenedEncoder | None) -> None:
        self._trial = trial
        self._encoder = encoder
        self._folds = TagFolds(task, trial.labelled.examples, trial.request.setup.seed, trial.policy.tags)
        held_out = self._folds.held_out
        tags = trial.baseline_in_time(
            partial(task.baseline_held_out, self._folds.passages, self._folds.groups, held_out)
        )
        self._crfsuite_counts = None
        if tags is not None:
            self._crfsuite_counts = self._folds.counts(np.concatenate(held_out).tolist(), tags)

    def routes(self) -> Iterator[Route[TagCandidate]]:
        """Yield the routes, the simplest first. Cross-View Training takes the place of a missing encoder."""
        trial = self._trial
        yield WordRoute(trial, self._folds)
        if self._encoder is not None:
            if trial.has_time_for_encoder(self._encoder.encoder.name):
                yield EncoderRoute(trial, self._folds, self._encoder)
            return
        passages = self._folds.passages
        n_words = sum(len(passage["tokens"]) for passage in passages)
        steps = plan_cross_view_steps(len(passages), n_words, trial.is_timed, trial.policy)
        if steps and trial.seconds_left() < trial.policy.tags.cross_view_seconds:
            trial.left_out.append("Cross-View Training")
        elif steps:
            yield CrossViewRoute(trial, self._folds, steps)

    def estimate(self, choice: Choice[TagCandidate]) -> Estimate:
        counts = choice.best.counts
        rows = sorted(counts)
        low, high = bootstrap.interval(self._folds.by_group(counts))
        n_items = sum(expected for _, _, expected in counts.values())
        warnings = []
        if n_items < self._trial.policy.tags.items_for_estimate:
            warnings.append(
                f"The estimate rests on {n_items} labelled span(s) or word(s), so it is unreliable. Label more text."
            )
        elif low == 1:
            warnings.append(
                "Cross-validation found no mistake, so its interval has no width. Expect some on new texts."
            )
        comparisons = {}
        if self._crfsuite_counts is not None:
            comparisons["crfsuite"] = score_on(self._crfsuite_counts, rows)
        return Estimate(
            metric=self._folds.metric,
            score=score_on(counts, rows),
            interval=(low, high),
            n_validated=len(rows),
            unit="labelled texts",
            comparisons=comparisons,
            routes={candidate.name: score_on(candidate.counts, rows) for candidate in choice.candidates},
            remarks=[_CHOSEN_ROWS] if self._trial.labelled.is_reviewed else [],
            warnings=warnings,
        )
