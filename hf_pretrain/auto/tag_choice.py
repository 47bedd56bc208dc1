"""Cross-validates each way to a tagger, and finishes the best."""

import logging
from typing import cast

from ..evaluation import bootstrap
from ..evaluation.crfsuite import fit_crfsuite
from ..evaluation.word_vectors import WordVectors
from ..runs.run import Run
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.request import Request, Start, Trained
from .encoder import credit_encoder, open_encoder
from .tag_estimates import Counts, Folds, TagCandidate, score
from .tag_routes import TaggingEncoderRoute, cross_view_route, word_routes

logger = logging.getLogger(__name__)

_ITEMS_FOR_ESTIMATE = 50


def _crfsuite_counts(folds: Folds, count: int) -> Counts:
    counts = Counts()
    for fold in folds.held_out[:count]:
        tag, _ = fit_crfsuite([folds.passages[row] for row in folds.others(fold)])
        counts |= folds.counts(fold.tolist(), tag([folds.passages[row] for row in fold]))
    return counts


def _report(run: Run, best: TagCandidate, candidates: list[TagCandidate], crfsuite: Counts) -> None:
    rows, metric = sorted(best.counts), best.folds.metric
    low, high = bootstrap.interval(best.folds.by_group(best.counts))
    estimate = {"estimate": score(best.counts, rows), "low": low, "high": high, "judged": len(rows)}
    estimate["crfsuite"] = score(crfsuite, [row for row in rows if row in crfsuite])
    routes = {one.name: score(one.counts, [row for row in rows if row in one.counts]) for one in candidates}
    run.reports["auto"] = {"route": best.name, "metric": metric, "estimate": estimate, "routes": routes}
    interval = f"95% interval {low:.1%} to {high:.1%}"
    run.facts.scores[f"{len(rows):,} labelled texts, by cross-validation ({interval})"] = {metric: estimate["estimate"]}
    others = {name: value for name, value in routes.items() if name != best.name} | {"CRFsuite": estimate["crfsuite"]}
    run.facts.settings |= {"route": best.name} | {
        f"for comparison: {name}": f"{one:.4f}" for name, one in others.items()
    }
    compared = "; ".join(f"{name} {one:.1%}" for name, one in others.items())
    logger.info(
        f"Chose {best.name}.\nEstimated {metric}: {estimate['estimate']:.1%} ({interval}), by cross-validation on "
        f"{len(rows):,} labelled texts.\nFor comparison: {compared}."
    )
    if (judged := sum(counts[2] for counts in best.counts.values())) < _ITEMS_FOR_ESTIMATE:
        logger.warning(
            f"The estimate rests on {judged} labelled span(s) or word(s), so it is unreliable. Label more text."
        )
    elif low == 1:
        logger.warning("Cross-validation found no mistake, so its interval has no width. Expect some on new texts.")


def choose_tagger(run: Run, words: FineTuning, start: Start, request: Request) -> Trained:
    """`words` builds the tagger on the word vectors of `start`. `request` has the settings for an encoder."""
    folds = Folds(cast(Tagging, request.task), request.examples, request.seed)
    on_vectors = words.build(run, start, request.examples)
    routes = word_routes(run, on_vectors, folds)
    candidates, crfsuite = [route.candidate for route in routes], _crfsuite_counts(folds, len(routes[0].fits))
    best = candidates[1] if candidates[1].clearly_beats(candidates[0], 1) else candidates[0]
    if best is candidates[1]:
        logger.info("The word vectors lowered the cross-validation score, so the CRF does not use them.")

    # Each further route nearly always helps, so it has to lose by more than the luck of a few labels.
    encoder = open_encoder(run, request, folds.passages, lambda name: TaggingEncoderRoute(run, request, name, folds))
    if encoder is not None:
        candidates += (own := encoder.candidates())
        better = own[0] if own[0].clearly_beats(own[-1], 1) else own[-1]
        best = best if best.clearly_beats(better, 1) else better
    elif (joint := cross_view_route(run, request, folds, WordVectors(*on_vectors))) is not None:
        candidates.append(joint)
        best = best if best.clearly_beats(joint, 1) else joint

    trained, run.facts.base_model = best.trained(), None
    if encoder is not None and best in candidates[2:]:
        credit_encoder(run, encoder.start)
    _report(run, best, candidates, crfsuite)
    return trained
