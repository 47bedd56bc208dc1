"""Cross-validates each route on the labels, and finishes the best."""

import heapq
import logging
import math
import random

import numpy as np

from ...data.examples import Example, texts_of
from ...data.summary import listed
from ...evaluation import bootstrap
from ...evaluation.baselines import tfidf_held_out
from ...tasks.base import encoder_for
from ...tasks.multi_label import MultiLabel
from ...training.calibration import Calibration
from ...training.fine_tuning import FineTuning
from ...training.linear_heads import stratified_folds
from ...training.linear_start import LinearStart
from ...training.request import Request, Start, Trained
from ...training.run import Run
from .encoder_auto import EncoderRoute, note_self_training, open_encoder
from .estimates_auto import Candidate, counts_of, text_numbers

logger = logging.getLogger(__name__)

_RAW_PER_MINUTE, _MOST_RAW = 2000, 10_000
_TOKENS_FOR_VECTORS = 20_000  # Word vectors from fewer are noise.
_LABELS_FOR_ESTIMATE = 40


def _raw_sample(request: Request, minutes: float) -> list[Example]:
    """In random order, without the texts that are labelled or held out."""
    taken, rng = {tuple(texts_of(row)) for row in (*request.examples, *request.held_out)}, random.Random(request.seed)
    rows = (row for source in (request.raw or (), request.pool) for row in source)
    texts = (key for row in rows if (key := tuple(texts_of(row))) not in taken and "".join(key).strip())
    chosen = heapq.nsmallest(min(max(int(_RAW_PER_MINUTE * minutes), 500), _MOST_RAW), texts, lambda _: rng.random())
    alike = [key for key in dict.fromkeys(chosen) if len(key) == len(texts_of(request.examples[0]))]
    if len(alike) < len(set(chosen)):
        logger.warning(
            "Some raw texts get no pseudo-label: the labelled and the raw texts must both be pairs, or both be single."
        )
    return [dict(zip(("text", "text_pair"), key, strict=False)) for key in alike]


def _word_route(run: Run, stage: FineTuning, start: Start, raw: list[Example], has_vectors: bool) -> Candidate:
    request, task = stage.request, stage.request.task
    model, tokenizer = trained = stage.build(run, start, request.examples)
    rows = task.rows(model, tokenizer, request.examples)
    inputs = [one.inputs for one in task.encode(encoder_for(model, tokenizer), raw)]
    has_vectors |= sum(len(row["input_ids"]) for row in rows + inputs) > _TOKENS_FOR_VECTORS
    linear = LinearStart(model, tokenizer, rows, inputs, reads_states=has_vectors, word_pairs=True)
    folds = stratified_folds(linear.task.targets, 5, request.seed, text_numbers(request.examples))
    scores = np.concatenate([linear.task.held_out_scores(fold) for fold in folds], 1)

    def finish(calibration: Calibration) -> Trained:
        linear.apply(calibration)
        note_self_training(run, linear.task)
        run.facts.base_model = None
        return trained

    name = "word vectors and n-grams" if has_vectors else "n-grams"
    # The control is the head on n-grams before self-training.
    control = [int(has_vectors)] if raw else list(range(len(scores)))
    return Candidate(
        name, np.concatenate(folds), scores, linear.task.targets, isinstance(task, MultiLabel), control, finish
    )


def _raw_text_verdict(estimate: dict[str, float]) -> str:
    if (without := estimate.get("without_raw_text")) is None:
        return "No raw text was used."
    if (gain := estimate["estimate"] - without) >= 0:
        return f"The raw text added {100 * gain:+.1f} points."
    if without <= estimate["high"]:
        return f"Without the raw text: {without:.1%}, which is inside the interval and may be chance."
    return f"Without the raw text: {without:.1%}. Try training on the labelled texts alone."


def _report(run: Run, request: Request, best: Candidate, scores: dict[str, float], tfidf: float) -> None:
    metric, chosen = request.task.items(request.examples)[0], best.chosen()
    estimate = best.estimate(chosen, text_numbers(request.examples)) | {"tfidf": tfidf}
    run.reports["auto"] = {"route": best.name, "metric": metric, "estimate": estimate, "brier_scores": scores}
    run.facts.settings["route"] = best.name
    interval = f"95% interval {estimate['low']:.1%} to {estimate['high']:.1%}"
    where = f"{estimate['judged']:,} labelled texts, by cross-validation ({interval})"
    run.facts.scores[where] = {metric: estimate["estimate"]}
    others = {"tfidf": "TF-IDF", "commonest_label": "the majority class", "without_raw_text": "without the raw text"}
    run.facts.settings |= {
        f"for comparison: {name}": f"{estimate[key]:.4f}" for key, name in others.items() if key in estimate
    }
    logger.info(
        f"Chose {best.name}.\nEstimated {metric}: {estimate['estimate']:.1%} ({interval}), "
        f"by cross-validation on {estimate['judged']:,} labels.\nTF-IDF: {tfidf:.1%}. "
        f"Majority class: {estimate['commonest_label']:.1%}. {_raw_text_verdict(estimate)}"
    )
    if estimate["judged"] < _LABELS_FOR_ESTIMATE:
        logger.warning(f"With under {_LABELS_FOR_ESTIMATE} different labelled texts, the estimate is unreliable.")
    truths = best.all_targets[best.rows] > 0.5
    if missed := [request.task.labels[index] for index in np.flatnonzero(truths.any(0) & ~(truths & chosen).any(0))]:
        logger.warning(f"Cross-validation never correctly predicted {listed(missed)}. Label more texts of each.")


def choose(run: Run, words: FineTuning, start: Start, request: Request) -> Trained:
    """`words` builds the classifier on the word vectors of `start`. `request` has the settings for an encoder."""
    raw = _raw_sample(request, run.budget.minutes or math.inf)
    first = _word_route(run, words, start, raw, request.vectors is not None)
    targets, texts = first.all_targets, [" ".join(texts_of(example)) for example in request.examples]
    folds = stratified_folds(targets, 5, request.seed, text_numbers(request.examples))
    tfidf = bootstrap.score(
        counts_of(tfidf_held_out(texts, targets > 0.5, folds, first.is_multi_label)[1], targets[np.concatenate(folds)])
    )

    encoder = open_encoder(
        run, request, [*request.examples, *raw], lambda name: EncoderRoute(run, request, name, targets, raw)
    )
    candidates = [first, *([encoder.candidate()] if encoder else [])]
    # An encoder's folds are short of time for raw text, which its final model is not. So a tie goes to it.
    best = first if first.clearly_beats(candidates[-1], 1) else candidates[-1]
    scores = {one.name: float(one.errors(one.rows).mean()) for one in candidates}
    trained = best.finish(best.calibration)
    _report(run, request, best, scores, tfidf)
    return trained
