"""Cross-validates each route on the labels, and finishes the best."""

import heapq
import logging
import math
import random

import numpy as np

from ..data.copies import group_numbers, text_key
from ..data.examples import Example, texts_of
from ..evaluation.folds import make_folds, strata_of
from ..linear.calibration import Calibration, is_regression
from ..runs.run import Run
from ..tasks.base import encoder_for
from ..tasks.multi_label import MultiLabel
from ..training.fine_tuning import FineTuning
from ..training.linear_start import LinearStart
from ..training.request import Request, Start, Trained
from .encoder import EncoderRoute, note_self_training, open_encoder
from .estimates import Candidate
from .report import report, tfidf_estimate

logger = logging.getLogger(__name__)

_RAW_PER_MINUTE, _MOST_RAW = 2000, 10_000
_TOKENS_FOR_VECTORS = 20_000  # Word vectors from fewer are noise.


def _raw_sample(request: Request, minutes: float) -> list[Example]:
    """In random order, without the texts that are labelled or held out."""
    taken = set(map(text_key, (*request.examples, *request.held_out)))
    rng = random.Random(request.seed)
    rows = (row for source in (request.raw or (), request.pool) for row in source)
    texts = (tuple(texts_of(row)) for row in rows if text_key(row) not in taken and "".join(texts_of(row)).strip())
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
    targets = linear.task.targets
    groups = group_numbers(request.examples)
    folds = make_folds(strata_of(targets), groups, request.seed)
    scores = np.concatenate([linear.task.held_out_scores(fold) for fold in folds], 1)

    def finish(calibration: Calibration) -> Trained:
        linear.apply(calibration)
        note_self_training(run, linear.task)
        run.facts.base_model = None
        return trained

    name = "word vectors and n-grams" if has_vectors else "n-grams"
    control = list(range(len(scores)))
    if raw and is_regression(targets):
        # The n-grams' heads, of which each penalty has one, after that of any word vectors.
        control = control[1::2] if has_vectors else control
    elif raw:
        # The head on n-grams before self-training, which follows that of any word vectors.
        control = [1] if has_vectors else [0]
    is_multi_label = isinstance(task, MultiLabel)
    return Candidate(name, np.concatenate(folds), scores, targets, groups, is_multi_label, control, finish)


def choose(run: Run, words: FineTuning, start: Start, request: Request) -> Trained:
    """`words` builds the classifier on the word vectors of `start`. `request` has the settings for an encoder."""
    raw = _raw_sample(request, run.budget.minutes or math.inf)
    first = _word_route(run, words, start, raw, request.vectors is not None)
    targets = first.all_targets
    tfidf = tfidf_estimate(request, first)
    pseudo_labelled = [] if is_regression(targets) else raw
    encoder = open_encoder(
        run, request, [*request.examples, *raw], lambda name: EncoderRoute(run, request, name, targets, pseudo_labelled)
    )
    candidates = [first, *([encoder.candidate()] if encoder else [])]
    # An encoder's folds are short of time for raw text, which its final model is not. So a tie goes to it.
    best = first if first.clearly_beats(candidates[-1], 1) else candidates[-1]
    scores = {one.name: float(one.errors(one.rows).mean()) for one in candidates}
    trained = best.finish(best.calibration)
    report(run, request, best, scores, tfidf)
    return trained
