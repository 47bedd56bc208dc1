"""Labelling examples with a trained model, and scoring the result."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from transformers.tokenization_utils_base import LARGE_INTEGER

from .._progress import progress
from ..data.encoding import Encoded, Encoder, batched
from ..data.examples import Example
from ..errors import InputError
from ..evaluation.inference import run_model
from ..hub.loading import ModelName, task_of

logger = logging.getLogger(__name__)

_EXAMPLES_AT_ONCE = 1024


def encoder_for(model: Any, tokenizer: Any, max_length: int | None = None) -> Encoder:
    limits = [max_length, tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    return Encoder(tokenizer, min((limit for limit in limits if limit and limit < LARGE_INTEGER), default=None))


def report(encoder: Encoder) -> None:
    for notice in encoder.notices():
        logger.warning(notice)


def require_task(name: ModelName, config: Any) -> str:
    if (task := task_of(config)) is None:
        raise InputError(
            f"{name} has no classifier or tagger. Give it one with `train`, or get its vectors with `embed`."
        )
    return task


def encoded_batches(
    encoder: Encoder, examples: Iterable[Example], by_word: bool, description: str
) -> Iterator[tuple[list[Example], list[Encoded]]]:
    """A bounded number of examples at a time, with a progress bar, and the encoder's notices at the end."""
    for batch in batched(progress(examples, description, "texts"), _EXAMPLES_AT_ONCE):
        yield batch, encoder.sentences(batch) if by_word else encoder.texts(batch)
    report(encoder)


def label_examples(model: Any, tokenizer: Any, task: str, examples: Iterable[Example]) -> Iterator[dict[str, Any]]:
    """In order, each example with its `label` and `score`, or its `tokens`, `tags` and `scores`."""
    names, is_tagging = model.config.id2label, task == "tagging"
    for batch, encoded in encoded_batches(encoder_for(model, tokenizer), examples, is_tagging, "Predicting"):
        for example, one, logits in zip(batch, encoded, run_model(model, encoded), strict=True):
            if is_tagging:
                yield _tagged(one, logits, names)
            else:
                score, index = logits.softmax(-1).max(-1)
                yield example | {"label": names[int(index)], "score": round(float(score), 6)}


def _tagged(sentence: Encoded, logits: Tensor, names: dict[int, str]) -> dict[str, Any]:
    scores, indices = (part.tolist() for part in logits.softmax(-1).max(-1))
    positions = sentence.first_positions()
    return {
        "tokens": sentence.words,
        # A word beyond the model's length has no position; the encoder reports it.
        "tags": [None if position is None else names[indices[position]] for position in positions],
        "scores": [None if position is None else round(scores[position], 6) for position in positions],
    }


def score_examples(model: Any, tokenizer: Any, task: str, examples: list[Example]) -> dict[str, float]:
    from ..evaluation.metrics import ClassificationMetric, TaggingMetric  # The `evaluate` library is slow to import.

    column, metric = ("tags", TaggingMetric()) if task == "tagging" else ("label", ClassificationMetric())
    references = [example[column] for example in examples]
    predictions = [result[column] for result in label_examples(model, tokenizer, task, examples)]
    labels = Counter(references if task != "tagging" else (tag for tags in references for tag in tags))
    known = list(model.config.id2label.values())
    if unseen := Counter({label: count for label, count in labels.items() if label not in known}):
        if unseen == labels:
            raise InputError(
                f"The data's labels {list(labels)[:8]} are not the model's {known[:8]}. Check --label-column."
            )
        logger.warning(
            f"{unseen.total():,} label(s) were not seen in training and count as errors: {dict(unseen.most_common(8))}."
        )
    if task == "tagging":
        predictions = [[tag or "" for tag in tags] for tags in predictions]
    return metric.compute(predictions=predictions, references=references) | {"examples": len(examples)}
