"""A tagger's logits as tags and entities. A CRF's own decoding is inside `model.onnx`."""

from typing import Any

import numpy as np

from ...data.entities import entities
from ...data.tag_schemes import in_scheme, span_reader
from .inputs import Tokenized


def tag_fields(encoded: Tokenized, output: np.ndarray, settings: dict[str, Any]) -> dict[str, Any]:
    firsts = {word: position for position, word in reversed(list(enumerate(encoded.word_ids))) if word is not None}
    logits = output[[firsts[word] for word in sorted(firsts)]]
    if settings["chain"]:
        logits = _well_formed(logits, settings["chain"])
    sure = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    # A word that the tokenizer erases has no position.
    tags, scores = [""] * len(encoded.words), list[float | None]([None] * len(encoded.words))
    for word, best, score in zip(sorted(firsts), logits.argmax(1).tolist(), sure.tolist(), strict=True):
        tags[word], scores[word] = settings["labels"][best], round(score, 6)
    tags = in_scheme(tags, settings["tag_scheme"])
    result: dict[str, Any] = {"tokens": encoded.words, "tags": [tag or None for tag in tags], "scores": scores}
    if encoded.text is not None and (read_spans := span_reader(settings["labels"])):
        result["entities"] = entities(encoded.text, encoded.words, read_spans(tags), scores)
    return result


def _well_formed(logits: np.ndarray, chain: dict[str, Any]) -> np.ndarray:
    """Where the likeliest tags break BIO's rules: the log marginals under them, with the best path's tags on top."""
    best = logits.argmax(1).tolist()
    continued = [-1, *(chain["continuations"][label] for label in best)]
    if all(label in (chain["openings"][label], wanted) for label, wanted in zip(best, continued, strict=False)):
        return logits
    emissions, steps = logits[:, chain["labels"]].astype(float), np.where(chain["allowed"], 0.0, -1e4)

    def arrivals(emissions: np.ndarray, steps: np.ndarray, join: np.ufunc) -> np.ndarray:
        found = [steps[-1, :-1]]
        for emission in emissions[:-1]:
            found.append(join.reduce((found[-1] + emission)[:, None] + steps[:-1, :-1]))
        return np.array(found)

    leading, path = arrivals(emissions, steps, np.maximum) + emissions, [-1]
    for scores in leading[::-1]:
        path.append(int((scores + steps[:-1, path[-1]]).argmax()))
    states = (
        arrivals(emissions, steps, np.logaddexp) + emissions + arrivals(emissions[::-1], steps.T, np.logaddexp)[::-1]
    )
    marginals = np.full(logits.shape, -np.inf)
    np.logaddexp.at(marginals.T, chain["labels"], states.T)
    chosen = np.arange(len(logits)), np.take(chain["labels"], path[:0:-1])
    lowered = np.minimum(marginals, marginals[chosen][:, None] - 1e-3)
    lowered[chosen] = marginals[chosen]
    return lowered
