"""A tagger's logits as tags and entities. A CRF's own decoding is inside `model.onnx`."""

from typing import Any

import numpy as np

from ...data.entities import entities
from ...data.tag_schemes import in_scheme, span_reader
from .inputs import Tokenized

_TAG_SCORE_DECIMALS = 6
_FORBIDDEN_TRANSITION = -1e4
# Every other label of a word is kept at least this far below its label on the best path.
_BEST_PATH_MARGIN = 1e-3
# The last row and column of the transitions stand for the edge of the sentence.
_EDGE_STATE = -1


def tag_fields(tokenized: Tokenized, output: np.ndarray, settings: dict[str, Any]) -> dict[str, Any]:
    """Return a sentence's `tokens`, `tags`, `scores` and any `entities`, from its logits (tokens, labels)."""
    first_positions = _first_token_positions(tokenized.word_ids)
    word_indices = sorted(first_positions)
    logits = output[[first_positions[word_index] for word_index in word_indices]]  # (words, labels)
    if settings["chain"]:
        logits = _well_formed(logits, settings["chain"])
    label_ids = logits.argmax(1).tolist()
    probabilities = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)

    # A word that the tokenizer erases has no token, and so gets neither a tag nor a score.
    tags = [""] * len(tokenized.words)
    scores: list[float | None] = [None] * len(tokenized.words)
    for word_index, label_id, probability in zip(word_indices, label_ids, probabilities.tolist(), strict=True):
        tags[word_index] = settings["labels"][label_id]
        scores[word_index] = round(probability, _TAG_SCORE_DECIMALS)
    tags = in_scheme(tags, settings["tag_scheme"])

    result: dict[str, Any] = {"tokens": tokenized.words, "tags": [tag or None for tag in tags], "scores": scores}
    if tokenized.text is not None:
        read_spans = span_reader(settings["labels"])
        if read_spans is not None:
            result["entities"] = entities(tokenized.text, tokenized.words, read_spans(tags), scores)
    return result


def _first_token_positions(word_ids: list[int | None]) -> dict[int, int]:
    """Return the position of each word's first token, by the index of the word."""
    positions = {}
    for position, word_index in enumerate(word_ids):
        if word_index is not None and word_index not in positions:
            positions[word_index] = position
    return positions


def _well_formed(logits: np.ndarray, chain: dict[str, Any]) -> np.ndarray:
    """Return logits (words, labels) whose likeliest tags obey BIO's rules.

    Logits that already do so are returned as they are. Others are replaced by the log marginals under the rules, with
    the tags of the best path on top.

    `chain` holds the rules. Its states tell whether a span goes on, so there are more of them than labels: `labels` has
    each state's label, and `allowed` says which state may follow which. For each label, `openings` has the label of
    its span's first word, and `continuations` that of a further word.
    """
    if _obeys_bio(logits.argmax(1).tolist(), chain):
        return logits
    state_labels = chain["labels"]
    emissions = logits[:, state_labels].astype(float)  # (words, states)
    transitions = np.where(chain["allowed"], 0.0, _FORBIDDEN_TRANSITION)  # (states + 1, states + 1)

    # The forward-backward algorithm scores each state, and a label's score is the log sum of its states'.
    forward = _arrival_scores(emissions, transitions, np.logaddexp)
    backward = _arrival_scores(emissions[::-1], transitions.T, np.logaddexp)[::-1]
    state_marginals = forward + emissions + backward
    marginals = np.full(logits.shape, -np.inf)
    np.logaddexp.at(marginals.T, state_labels, state_marginals.T)

    word_indices = np.arange(len(logits))
    best_labels = np.take(state_labels, _viterbi_path(emissions, transitions))
    best_marginals = marginals[word_indices, best_labels]
    capped = np.minimum(marginals, best_marginals[:, None] - _BEST_PATH_MARGIN)
    capped[word_indices, best_labels] = best_marginals
    return capped


def _obeys_bio(label_ids: list[int], chain: dict[str, Any]) -> bool:
    """Return whether each label either may open a span or continues the span of the word before."""
    continuation = None
    for label_id in label_ids:
        if label_id not in (chain["openings"][label_id], continuation):
            return False
        continuation = chain["continuations"][label_id]
    return True


def _arrival_scores(emissions: np.ndarray, transitions: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """Return (words, states): the combined score of the paths that lead to each state, before its emission."""
    between_states = transitions[:_EDGE_STATE, :_EDGE_STATE]
    arrivals = [transitions[_EDGE_STATE, :_EDGE_STATE]]
    for emission in emissions[:-1]:
        departures = arrivals[-1] + emission
        arrivals.append(combine.reduce(departures[:, None] + between_states))
    return np.array(arrivals)


def _viterbi_path(emissions: np.ndarray, transitions: np.ndarray) -> list[int]:
    """Return each word's state on the path that has the highest score."""
    best_scores = _arrival_scores(emissions, transitions, np.maximum) + emissions
    path = []
    state = _EDGE_STATE
    for scores in best_scores[::-1]:
        state = int((scores + transitions[:_EDGE_STATE, state]).argmax())
        path.append(state)
    return path[::-1]
