"""One stage of training on labelled examples, with or without Cross-View Training's unlabelled loss."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from transformers import TrainerCallback, TrainingArguments, set_seed

from .._progress import progress
from ..data.encoding import Encoded, Encoder, batched
from ..data.examples import Example
from ..data.labelled import split_sample
from ..data.padding import PaddingCollator
from ..errors import InputError
from ..evaluation.inference import run_model
from ..evaluation.word_vectors import WordVectors
from ..models.cross_view.callback_cross_view import CrossViewCallback
from ..training.batching import BatchingTrainer
from ..training.corpus import Corpus
from ..training.loss_terms import LossTermsCallback
from ..training.probe import can_probe, fit_linear_head
from ..training.streams import SpeltSegments
from .building import build
from .pretraining import own_vectors
from .settings import Settings
from .stages import Run, is_trial
from .start import Start, use_vectors
from .tasks.base import Task
from .tasks.lookup import trained_task
from .tasks.several import MultiTask

logger = logging.getLogger(__name__)

STAGE = "fine-tuning"
_MOST_PROBED = 5000


def raw_sentences(examples: Iterable[Example], tokenizer: Any, longest: int) -> Iterator[list[str]]:
    """Each text's words. A text of more than `longest` is broken at the ends of its sentences."""
    for words in map(Encoder(tokenizer).words, progress(examples, "Reading", "texts")):
        ends = [end for end, word in enumerate(words, 1) if word in {*".!?。！？"}] if len(words) > longest else []
        yield from (words[start:end] for start, end in zip([0, *ends], [*ends, len(words)], strict=True))


@dataclass
class Fitting:
    """`raw` holds unlabelled sentences, word by word as written, for the cross-view loss."""

    run: Run
    start: Start
    task: Task
    settings: Settings
    vectors: WordVectors | None
    held_out: list[Example]
    raw: Corpus | None = None

    def fit(self, examples: list[Example], stage: str = STAGE, time_share: float = 1.0) -> tuple[Any, Any, Task]:
        """A model trained from `start` on `examples`, its tokenizer, and the task with its labels."""
        run, options = self.run, self.settings.options
        set_seed(run.seed)
        model, tokenizer = build(self.start, self.task, examples, self.raw, self.settings, self.vectors)
        model.config.architectures = [type(model).__name__]
        # A head that was kept has its own order of labels.
        task = trained_task(model.config) or self.task
        sentences = None
        if self.raw is not None:
            corpus = self.raw.in_vocabulary(tokenizer)
            if self.vectors is None and self.start.is_new and options.vector_epochs and not run.has_started(stage):
                width = model.get_input_embeddings().embedding_dim
                use_vectors(model, tokenizer, own_vectors(run, corpus, tokenizer, width, options, time_share / 5))
            sentences = SpeltSegments(corpus, options.sequence_length, tokenizer)
            # The steps of the delay take about half as long as those that are timed.
            time_share /= 1 - options.cross_view_delay / 2
        if options.linear_probe and can_probe(model):
            self._probe(model, tokenizer, task, examples)
        rows, evaluation_rows = task.rows(model, tokenizer, examples), None
        if getattr(model, "caches_features", False):
            # In a fixed order, so that a resumed run gets the same features to the last bit.
            for batch in batched(progress(rows, "Running the frozen encoder", "texts"), 256):
                run_model(
                    model, [Encoded(row) for row in batch], lambda **inputs: model.cache_features(**inputs)[:, :0]
                )
        if self.held_out and self.settings.arguments.get("eval_strategy", "no") != "no":
            if isinstance(task, MultiTask):
                raise InputError("Several tasks have no single loss to evaluate. Leave out eval_strategy.")
            evaluation_rows = task.rows(model, tokenizer, self.held_out)
        self.settings.arguments = {"train_sampling_strategy": "group_by_length"} | self.settings.arguments
        collator = PaddingCollator(tokenizer.pad_token_id)
        run.fit(
            stage,
            lambda arguments: BatchingTrainer(
                model,
                arguments,
                collator,
                rows,
                evaluation_rows,
                tokenizer,
                callbacks=[self._losses(sentences, arguments)],
            ),
            self.settings,
            time_share,
            fill_time=self.raw is not None,
        )
        self._report(model)
        return model, tokenizer, task

    def _losses(self, sentences: SpeltSegments | None, arguments: TrainingArguments) -> TrainerCallback:
        if sentences is None:
            return LossTermsCallback()
        options = self.settings.options
        delay = 0.0 if is_trial(arguments) else options.cross_view_delay
        return CrossViewCallback(sentences, options.unlabeled_batch_size, options.sequence_length, 0, delay)

    def _probe(self, model: Any, tokenizer: Any, task: Task, examples: list[Example]) -> None:
        sample = split_sample(examples, _MOST_PROBED, self.run.seed)[0]
        batches = task.encoded_batches(model, tokenizer, sample, "Fitting the head")
        features = torch.stack([row for _, encoded in batches for row in run_model(model, encoded, model.features)])
        strength = fit_linear_head(model, features, [task.ids[example["label"]] for example in sample], self.run.seed)
        # Fine-tuning keeps the same penalty, so it starts from an optimum.
        model.config.classifier_l2 = self.settings.config.get("classifier_l2", 1 / (strength * len(examples)))

    def _report(self, model: Any) -> None:
        for title, values in model.learned_values().items() if self.start.method else ():
            listed = self.run.facts.settings[title] = ", ".join(f"{value:.2f}" for value in values)
            logger.info(f"Learned {title}: {listed}")
