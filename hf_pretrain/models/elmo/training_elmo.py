"""ELMo's presets and stages."""

import logging
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments

from ..._progress import progress
from ...base.tokenization_base import TextTokenizer
from ...callbacks.carried_state import CarryStateCallback
from ...data.corpus import Corpus
from ...data.encoding import Encoded
from ...data.examples import Example, batched, read_texts
from ...data.padding import PaddingCollator
from ...data.records import Columns
from ...data.sources import Source, describe
from ...data.streams import SpeltSegments
from ...errors import InputError
from ...evaluation.inference import run_model
from ...evaluation.word_vectors import WordVectors
from ...runs.reports import Report
from ...runs.run import Run
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.fine_tuning import CharacterFineTuning, FineTuningOptions
from ...training.language_modeling import SegmentPretraining
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining
from ...training.request import ModelSource, Outcome, Request
from ...training.settings import POOLED_LINEAR_START, Preset, TaskPreset
from ...training.vector_start import VectorOptions, VectorStart
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_elmo import ElmoConfig
from .convert_elmo import EXPORTS, convert, recognizes
from .tokenization_elmo import ElmoTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


# The warm start is the state after a few batches of sentences, drawn from the first texts.
_WARM_UP_TEXTS = 10_000
_WARM_UP_BATCHES = 4
_WARM_UP_BATCH_SIZE = 32
_WARM_UP_LENGTH = 32
# A task model's word vectors.
_VECTOR_SIZE = 100
_VECTOR_TIME_SHARE = 0.3
_CACHED_AT_ONCE = 256

_TINY_TASK = {"task_hidden_size": 7, "task_dropout": 0.1, "learning_rate": 3e-2, "min_steps": 20}
_SCRATCH = {"freeze_bilm": False}
_CLASSIFIER = {"task_hidden_size": 128, "learning_rate": 2e-3, "num_train_epochs": 4, "min_steps": 150}
_TAGGER = {"task_hidden_size": 128, "learning_rate": 4e-3, "num_train_epochs": 8, "min_steps": 800}

_TINY = Preset(
    tasks=dict.fromkeys((Classification, Tagging), TaskPreset(_TINY_TASK, from_scratch=_SCRATCH)),
    model={
        "hidden_size": 12,
        "lstm_size": 14,
        "max_characters": 12,
        "character_size": 5,
        "filters": [[1, 4], [3, 9]],
        "highways": 1,
        "softmax_samples": 16,
        "warm_start": True,
        "word_embedding_size": 8,
        "min_count": 1,
    },
    pretraining={"per_device_train_batch_size": 8, "learning_rate": 2e-2, "num_train_epochs": 1},
)
_SMALL = Preset(
    tasks={
        Classification: TaskPreset(
            _CLASSIFIER, from_scratch=_SCRATCH, linear_start=POOLED_LINEAR_START | {"vector_epochs": 5}
        ),
        Tagging: TaskPreset(_TAGGER, from_scratch=_SCRATCH),
    },
    model={
        "hidden_size": 192,
        "lstm_size": 256,
        "filters": [[1, 16], [2, 32], [3, 48], [4, 64], [5, 96]],
        "highways": 1,
        "softmax_samples": 512,
        "warm_start": True,
        "max_vocab_size": 20000,
    },
    pretraining={
        "lm_dropout": 0.0,
        "sequence_length": 32,
        "per_device_train_batch_size": 64,
        "learning_rate": 4e-3,
        "adam_beta2": 0.99,
        "warmup_steps": 0.05,
        "num_train_epochs": 1,
        "min_steps": 300,
    },
    continued={"learning_rate": 1e-3, "max_vocab_size": 20000, "min_steps": 50},
)
# The authors multiply the loss by 20 and clip at 10, which is clipping at 0.5. Adam replaces their AdaGrad.
_PAPER = Preset(
    tasks=_SMALL.tasks,
    model={"max_vocab_size": 793471, "warm_start": True},
    pretraining={
        "sequence_length": 100,
        "per_device_train_batch_size": 384,
        "learning_rate": 1e-3,
        "max_grad_norm": 0.5,
        "warmup_steps": 0.01,
        "num_train_epochs": 10,
    },
)


@torch.no_grad()
def _warm_up(model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
    """Give `model` a fixed start: its mean state after reading a few sentences in a row."""
    sentences = SpeltSegments(corpus, _WARM_UP_LENGTH, tokenizer)
    collate = PaddingCollator(tokenizer.pad_token_id)
    encoder = model.eval().base_model
    draws = np.random.default_rng(0).integers(len(sentences), size=(_WARM_UP_BATCHES, _WARM_UP_BATCH_SIZE))
    cache = None
    for indices in draws:
        padded = collate([sentences[index] for index in indices])
        batch = {name: value.to(model.device) for name, value in padded.items()}
        cache = encoder(**batch, cache=cache, use_cache=True).cache
    encoder.set_warm_start(cache)


def _cache_features(model: PreTrainedModel, rows: list[Example]) -> None:
    """Run the frozen biLM once, in a fixed order, so that a resumed run gets the same features to the last bit."""

    def cache(**batch: torch.Tensor) -> torch.Tensor:
        return model.cache_features(**batch)[:, :0]  # The model keeps them, so nothing is brought back.

    for part in batched(progress(rows, "Running the frozen encoder", "texts"), _CACHED_AT_ONCE):
        run_model(model, [Encoded(row) for row in part], cache)


class ElmoPretraining(SegmentPretraining):
    """This stage trains the biLM. With `warm_start`, its state passes from batch to batch, and is saved at the end."""

    def plan_embedding_start(self) -> None:
        return None  # Only its task models have an embedding matrix.

    def after_training(self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
        if model.config.warm_start:
            _warm_up(model, tokenizer, corpus)

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        trainer = super().make_trainer(model, tokenizer, corpus, arguments)
        if model.config.warm_start:
            trainer.add_callback(CarryStateCallback())
        return trainer


@dataclass(frozen=True)
class ElmoTaskOptions(FineTuningOptions, VectorOptions):
    pass


class ElmoFineTuning(VectorStart, CharacterFineTuning):
    """The biLM reads characters, so a new task model makes its own embedding matrix from the task's words."""

    options: ElmoTaskOptions
    trains_vectors = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self._has_raw_text():
            self.vector_stage = self.plan_vectors(_VECTOR_SIZE, _VECTOR_TIME_SHARE)

    def _has_raw_text(self) -> bool:
        return self.request.raw is not None and not self.request.self_train

    def suits_linear_start(self) -> bool:
        has_vectors = self.request.source.vectors is not None or self._has_raw_text()
        return self.request.labelled.has_few_labels and has_vectors

    def adds_words(self) -> bool:
        return self.builds_model() and self.saved_task is None

    def run(self, run: Run, source: ModelSource) -> Outcome:
        if self.vector_stage is None:
            return super().run(run, source)
        vectors = self.vector_stage.run(run, self.vector_stage.request.source)
        outcome = super().run(run, source.with_vectors(WordVectors(*vectors.trained)))
        return outcome.after(vectors.report)

    def saved_tokenizer(
        self, source: ModelSource, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        tokenizer = super().saved_tokenizer(source, config, examples)
        if not self.adds_words():
            return tokenizer
        without_words = tokenizer.with_words([], keep=False)
        tokenizer = self.with_task_words(without_words, examples, source.vectors)
        config.vocab_size = len(tokenizer)
        if source.vectors is not None:
            config.word_embedding_size = source.vectors.vectors.shape[1]
        return tokenizer

    def with_task_words(
        self, tokenizer: TextTokenizer, examples: list[Example], vectors: WordVectors | None
    ) -> TextTokenizer:
        """Add the words. A linear start rests on the vectors, so a capital must not keep a word from its vector."""
        may_match_case = self.config.pool_embeddings and self.request.setup.rules.matches_case_of_vectors
        if may_match_case and vectors is not None and vectors.is_lowercase:
            tokenizer = tokenizer.with_lowercase_ids()
        return super().with_task_words(tokenizer, examples, vectors)

    def fit(self, run: Run, name: str, trainer: "Trainer", time_share: float) -> Report:
        if trainer.model.caches_features:
            _cache_features(trainer.model, trainer.train_dataset)
        report = super().fit(run, name, trainer, time_share)
        learned: dict[str, object] = {}
        for title, shares in trainer.model.learned_values().items():
            learned[title] = ", ".join(f"{share:.2f}" for share in shares)
            logger.info(f"Learned {title}: {learned[title]}")
        return report + Report(settings=learned)


class ElmoMethod(Method):
    def warm_start(self, model: PreTrainedModel, tokenizer: TokenizersBackend, text: Source) -> None:
        corpus = Corpus.from_texts(islice(read_texts(text, Columns()), _WARM_UP_TEXTS), tokenizer)
        if not corpus.tokens:
            raise InputError(f"{describe(text)}: there is no text to warm up on. Give a few sentences.")
        _warm_up(model, tokenizer, corpus)


ELMO = ElmoMethod(
    "elmo",
    "Peters et al. 2018, https://arxiv.org/abs/1802.05365",
    ElmoConfig,
    ElmoTokenizer,
    {"tiny": _TINY, "small": _SMALL, "paper": _PAPER},
    ElmoPretraining,
    ElmoFineTuning,
    field_readers={
        Pretraining: ("softmax_samples", "has_softmax", "segment_length"),
        Task: ("word_*", "task_*", "mix_*", "freeze_bilm", "cache_megabytes"),
    },
    vector_method=WORD2VEC,
    lora_targets=("input", "recurrent"),
    title="ELMo",
    converter=Converter(recognizes, convert, EXPORTS),
)
METHODS = [ELMO]
