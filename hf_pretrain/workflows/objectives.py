"""The ways in which raw text reaches a pre-training head. A method's row in the table names one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, default_collate
from transformers import Trainer, TrainingArguments

from .._progress import progress
from ..data.padding import PaddingCollator
from ..errors import InputError
from ..evaluation.perplexity import sentence_perplexity, stream_perplexity
from ..training.batching import BatchingTrainer
from ..training.corpus import Corpus
from ..training.streams import CarryStateCallback, SpeltSegments, TextSegments, TextStream, warm_up
from .settings import Options


@dataclass(frozen=True)
class Objective:
    """
    Args:
        trainer: (model, tokenizer, corpus, options, arguments) -> Trainer.
        perplexity: (model, tokenizer, corpus) -> the exact perplexity, if the objective has one.
        defaults: config -> `TrainingArguments` fields that depend on it.
        finish: (model, tokenizer, corpus) -> None, once training is over.
    """

    trainer: Callable[[Any, Any, Corpus, Options, TrainingArguments], Trainer]
    perplexity: Callable[[Any, Any, Corpus], float] | None = None
    defaults: Callable[[Any], dict[str, Any]] = lambda config: {}
    finish: Callable[[Any, Any, Corpus], None] = lambda model, tokenizer, corpus: None


def separator_id(config: Any) -> int | None:
    """The token that stands between two texts of a stream."""
    return config.eos_token_id if config.bos_token_id is None else config.bos_token_id


def _window_trainer(
    model: Any, tokenizer: Any, corpus: Corpus, options: Options, arguments: TrainingArguments
) -> Trainer:
    from ..models.word2vec.trainer_word2vec import Word2VecTrainer  # Only this objective waits for numba.

    return Word2VecTrainer(model, arguments, corpus, threads=options.threads, processing_class=tokenizer)


def _stream(model: Any, corpus: Corpus, rows: int, length: int) -> TextStream:
    separator = separator_id(model.config)
    if separator is None:
        raise InputError("A language model needs bos_token_id or eos_token_id in its config to separate texts.")
    return TextStream(corpus, rows, length, separator, model.config.reads_backward)


def _stream_trainer(
    model: Any, tokenizer: Any, corpus: Corpus, options: Options, arguments: TrainingArguments
) -> Trainer:
    arguments.train_sampling_strategy = "sequential"
    stream = _stream(model, corpus, arguments.train_batch_size * arguments.world_size, options.sequence_length)
    return Trainer(
        model,
        arguments,
        train_dataset=stream,
        processing_class=tokenizer,
        data_collator=default_collate,
        callbacks=[CarryStateCallback()],
    )


def _stream_perplexity(model: Any, tokenizer: Any, corpus: Corpus) -> float:
    # Each row starts without context, so rows are few and long.
    rows = min(max(len(corpus) // 5000, 1), 16)
    return stream_perplexity(model, progress(DataLoader(_stream(model, corpus, rows, 32), rows), "Scoring", "batches"))


def _packed_trainer(
    model: Any, tokenizer: Any, corpus: Corpus, options: Options, arguments: TrainingArguments
) -> Trainer:
    windows = _stream(model, corpus, 1, min(options.sequence_length, model.config.max_position_embeddings))
    return BatchingTrainer(model, arguments, default_collate, windows, processing_class=tokenizer)


def _packed_perplexity(model: Any, tokenizer: Any, corpus: Corpus) -> float:
    windows = DataLoader(_stream(model, corpus, 1, min(model.config.max_position_embeddings, len(corpus))))
    return stream_perplexity(model, progress(windows, "Scoring", "batches"), carry=False)


def _segment_trainer(
    model: Any, tokenizer: Any, corpus: Corpus, options: Options, arguments: TrainingArguments
) -> Trainer:
    model.config.segment_length = options.sequence_length
    collator = PaddingCollator(tokenizer.pad_token_id)
    return BatchingTrainer(
        model, arguments, collator, TextSegments(corpus, options.sequence_length), processing_class=tokenizer
    )


def _segment_perplexity(model: Any, tokenizer: Any, corpus: Corpus) -> float:
    length = model.config.segment_length
    segments = TextSegments(corpus, length) if corpus.spelt is None else SpeltSegments(corpus, length, tokenizer)
    batches: Any = DataLoader(segments, max(512 // length, 1), collate_fn=PaddingCollator(model.config.pad_token_id))
    return sentence_perplexity(model, progress(batches, "Scoring", "batches"))


def _sentence_trainer(
    model: Any, tokenizer: Any, corpus: Corpus, options: Options, arguments: TrainingArguments
) -> Trainer:
    model.config.segment_length = options.sequence_length
    sentences = SpeltSegments(corpus, options.sequence_length, tokenizer)
    callbacks = [CarryStateCallback()] if model.config.warm_start else []
    return BatchingTrainer(
        model,
        arguments,
        PaddingCollator(tokenizer.pad_token_id),
        sentences,
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def _finish_sentences(model: Any, tokenizer: Any, corpus: Corpus) -> None:
    if model.config.warm_start:
        warm_up(model, tokenizer, corpus)


OBJECTIVES = {
    "windows": Objective(
        _window_trainer, defaults=lambda config: {"learning_rate": 0.05 if config.architecture == "cbow" else 0.025}
    ),
    "stream": Objective(_stream_trainer, _stream_perplexity),
    "packed": Objective(_packed_trainer, _packed_perplexity),
    "sentences": Objective(_sentence_trainer, _segment_perplexity, finish=_finish_sentences),
    "segments": Objective(_segment_trainer, _segment_perplexity),
}
