"""`auto` for tags: which routes are tried, and the estimate for the one that is chosen."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..evaluation import bootstrap
from ..tasks.tagging import Tagging
from .choice import Choice, Route
from .encoder import open_encoder_route
from .report import Estimate
from .tag_candidates import TagCandidate, TagFolds, score_on
from .tag_routes import CrossViewRoute, EncoderRoute, WordRoute
from .trial import Trial


class TagProblem:
    """This is the choice of a tagger. Making it cross-validates the baseline."""

    def __init__(self, trial: Trial, task: Tagging) -> None:
        self._trial = trial
        self._folds = TagFolds(task, trial.labelled.examples, trial.request.setup.seed, trial.policy.tags)
        held_out = self._folds.held_out
        crfsuite_tags = task.baseline_held_out(self._folds.passages, self._folds.groups, held_out)
        self._crfsuite_counts = self._folds.counts(np.concatenate(held_out).tolist(), crfsuite_tags)

    def routes(self) -> Iterator[Route[TagCandidate]]:
        """Yield the routes, the simplest first. Cross-View Training gets the time that an encoder would have had."""
        yield WordRoute(self._trial, self._folds)
        encoder_route = open_encoder_route(self._trial, partial(EncoderRoute, self._trial, self._folds))
        if encoder_route is not None:
            yield encoder_route
        elif CrossViewRoute.is_worth_trying(self._trial, self._folds):
            yield CrossViewRoute(self._trial, self._folds)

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
        return Estimate(
            metric=self._folds.metric,
            score=score_on(counts, rows),
            interval=(low, high),
            n_validated=len(rows),
            unit="labelled texts",
            comparisons={"crfsuite": score_on(self._crfsuite_counts, rows)},
            routes={candidate.name: score_on(candidate.counts, rows) for candidate in choice.candidates},
            warnings=warnings,
        )
