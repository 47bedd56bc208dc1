"""The rule by which `auto` chooses: of two candidates the richer one wins, unless the simpler one clearly beats it.

"Clearly" is by more than a margin of standard errors, which `Margins` in policy.py has. A route's candidates are
compared first, and then its winner with that of the simpler routes. The first route needs no download. The
second is an encoder, unless that cannot be loaded.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from ..training.request import Outcome


class Lead(NamedTuple):
    """This is how much better one candidate did than another, on the labels that both were validated on.

    The metric is the Brier score for classes, the squared error for numbers, and the task's own for tags.
    """

    metric: str
    size: float
    standard_error: float


class Candidate(Protocol):
    """A candidate is one way to make the model, which has been cross-validated on the labels."""

    name: str

    def lead_over(self, other: Self) -> Lead:
        """Return by how much this one did better, which is negative if it did worse."""

    def finish(self) -> Outcome:
        """Train it on all the labels."""


CandidateT = TypeVar("CandidateT", bound=Candidate)


class Route(Protocol[CandidateT]):
    """A route is a kind of model, such as word vectors or an encoder, which has one or several candidates.

    Attributes:
        margin: The standard errors by which one of its simpler candidates must beat a richer one.
    """

    margin: float

    def cross_validate(self) -> list[CandidateT]:
        """Return the candidates that there was time for, the simplest first."""


@dataclass(frozen=True)
class Choice(Generic[CandidateT]):
    """This is the winner, with every candidate in the order of trial, and a sentence for each comparison."""

    best: CandidateT
    candidates: list[CandidateT]
    reasons: list[str]


def _compare(simpler: CandidateT, richer: CandidateT, margin: float) -> tuple[CandidateT, str]:
    """Return the winner of the two, and the reason."""
    lead = simpler.lead_over(richer)
    needed = margin * lead.standard_error
    if lead.size < 0:
        return richer, f"'{richer.name}' beat '{simpler.name}' in {lead.metric}, by {-lead.size:.3g}."
    finding = f"'{simpler.name}' beat '{richer.name}' in {lead.metric}, by {lead.size:.3g}"
    if lead.size > needed:
        return simpler, f"{finding}, where it needed {needed:.3g}."
    return richer, f"{finding}. A lead of up to {needed:.3g} may be chance, and a tie goes to the richer model."


def choose(routes: Iterable[Route[CandidateT]], margin_between_routes: float) -> Choice[CandidateT]:
    """Cross-validate the routes, the simplest first, and compare each one's winner with the best so far."""
    best = None
    tried = []
    reasons = []
    for route in routes:
        candidates = route.cross_validate()
        tried += candidates
        winner = candidates[0]
        for richer in candidates[1:]:
            winner, reason = _compare(winner, richer, route.margin)
            reasons.append(reason)
        if best is not None:
            winner, reason = _compare(best, winner, margin_between_routes)
            reasons.append(reason)
        best = winner
    assert best is not None, "There is always a route that needs no download."
    return Choice(best, tried, reasons)
