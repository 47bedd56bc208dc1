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
from ...runs.run import Run, StageResult
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...tasks.lookup import trained_task
from ...tasks.tagging import Tagging
from ...training.fine_tuning import CharacterFineTuning, FineTuningOptions
from ...training.language_modeling import SegmentPretraining
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining, VectorOptions, plan_vectors, unread_vector_options
from ...training.request import Request, Start
from ...training.settings import POOLED_LINEAR_START, Preset, TaskPreset
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_elmo import ElmoConfig
from .convert_elmo import EXPORTS, convert, recognizes
from .tokenization_elmo import ElmoTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


_WARM_UP_TEXTS, _VECTOR_SIZE = 10_000, 100
_TINY_TASK = {"task_hidden_size": 7, "task_dropout": 0.1, "learning_rate": 3e-2, "min_steps": 20}
_SCRATCH = {"freeze_bilm": False}
_CLASSIFIER = {"task_hidden_size": 128, "learning_rate": 2e-3, "num_train_epochs": 4, "min_steps": 150}
_TAGGER = {"task_hidden_size": 128, "learning_rate": 4e-3, "num_train_epochs": 8, "min_steps": 800}

_TINY = Preset(
    dict.fromkeys((Classification, Tagging), TaskPreset(_TINY_TASK, from_scratch=_SCRATCH)),
    model={"hidden_size": 12, "lstm_size": 14, "max_characters": 12, "character_size": 5, "filters": [[1, 4], [3, 9]]}
    | {"highways": 1, "softmax_samples": 16, "warm_start": True, "word_embedding_size": 8, "min_count": 1},
    pretraining={"per_device_train_batch_size": 8, "learning_rate": 2e-2, "num_train_epochs": 1},
)
_SMALL = Preset(
    {
        Classification: TaskPreset(
            _CLASSIFIER, from_scratch=_SCRATCH, linear_start=POOLED_LINEAR_START | {"vector_epochs": 5}
        ),
        Tagging: TaskPreset(_TAGGER, from_scratch=_SCRATCH),
    },
    model={"hidden_size": 192, "lstm_size": 256, "filters": [[1, 16], [2, 32], [3, 48], [4, 64], [5, 96]]}
    | {"highways": 1, "softmax_samples": 512, "warm_start": True, "max_vocab_size": 20000},
    pretraining={"lm_dropout": 0.0, "sequence_length": 32, "per_device_train_batch_size": 64}
    | {"learning_rate": 4e-3, "adam_beta2": 0.99, "warmup_steps": 0.05, "num_train_epochs": 1, "min_steps": 300},
    continued={"learning_rate": 1e-3, "max_vocab_size": 20000, "min_steps": 50},
)
# The authors multiply the loss by 20 and clip at 10, which is clipping at 0.5. Adam replaces their AdaGrad.
_PAPER = Preset(
    _SMALL.tasks,
    model={"max_vocab_size": 793471, "warm_start": True},
    pretraining={"sequence_length": 100, "per_device_train_batch_size": 384, "learning_rate": 1e-3}
    | {"max_grad_norm": 0.5, "warmup_steps": 0.01, "num_train_epochs": 10},
)


@torch.no_grad()
def _warm_up(model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
    """Give `model` a fixed start: its mean state after reading a few sentences in a row."""
    sentences, collate, cache = SpeltSegments(corpus, 32, tokenizer), PaddingCollator(tokenizer.pad_token_id), None
    encoder = model.eval().base_model
    for indices in np.random.default_rng(0).integers(len(sentences), size=(4, 32)):
        batch = {name: value.to(model.device) for name, value in collate([sentences[i] for i in indices]).items()}
        cache = encoder(**batch, cache=cache, use_cache=True).cache
    encoder.set_warm_start(cache)


class ElmoPretraining(SegmentPretraining):
    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        self.vector_stage = None  # Only its task models have an embedding matrix.

    def train(self, run: Run, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
        super().train(run, model, tokenizer, corpus)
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


class ElmoFineTuning(CharacterFineTuning):
    """The biLM reads characters, so a new task model makes its own embedding matrix from the task's words."""

    options: ElmoTaskOptions
    trains_vectors = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self.options.vector_epochs and request.raw and request.vectors is None and not request.self_train:
            self.vector_stage = plan_vectors(self, self.options, _VECTOR_SIZE, 0.3)

    def suits_linear_start(self) -> bool:
        has_vectors = self.request.vectors is not None or (self.request.raw is not None and not self.request.self_train)
        return self.request.has_few_labels and has_vectors

    def unread(self) -> set[str]:
        return super().unread() | unread_vector_options(self, self.options)

    @property
    def builds_vocabulary(self) -> bool:
        return self.request.start.is_new or trained_task(self.request.start.config) is None

    def saved_tokenizer(self, start: Start, config: PreTrainedConfig, examples: list[Example]) -> TokenizersBackend:
        tokenizer = super().saved_tokenizer(start, config, examples)
        if self.builds_vocabulary:
            tokenizer = self.with_task_words(tokenizer.with_words([], keep=False), examples)
            config.vocab_size = len(tokenizer)
            if self.request.vectors is not None:
                config.word_embedding_size = self.request.vectors.vectors.shape[1]
        return tokenizer

    def fit(self, run: Run, name: str, trainer: "Trainer", time_share: float) -> StageResult | None:
        model = trainer.model
        if model.caches_features:
            # In a fixed order, so that a resumed run gets the same features to the last bit.
            for rows in batched(progress(trainer.train_dataset, "Running the frozen encoder", "texts"), 256):
                run_model(model, list(map(Encoded, rows)), lambda **inputs: model.cache_features(**inputs)[:, :0])
        result = super().fit(run, name, trainer, time_share)
        for title, shares in model.learned_values().items():
            run.facts.settings[title] = ", ".join(f"{share:.2f}" for share in shares)
            logger.info(f"Learned {title}: {run.facts.settings[title]}")
        return result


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
