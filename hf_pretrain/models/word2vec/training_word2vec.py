"""Word2vec's presets, options and pre-training stage."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import torch
from pydantic import PositiveInt
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments

from ...base.tokenization_base import TextTokenizer
from ...data.examples import Example
from ...data.records import Columns
from ...data.sources import Source, split_sources
from ...errors import InputError
from ...evaluation.word_vectors import WordVectors
from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.corpus import Corpus
from ...training.fine_tuning import FineTuning, FineTuningOptions
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining
from ...training.request import Request, Start, Trained
from ...training.run import Run
from ...training.settings import Options, Preset, Size, TaskPreset, Values
from .configuration_word2vec import Word2VecConfig
from .convert_word2vec import EXPORTS, convert, recognizes
from .phrases_word2vec import learn_phrases
from .tokenization_word2vec import Word2VecTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


_PRETRAINING: Values = {"per_device_train_batch_size": 32}
_CLASSIFIER = TaskPreset(
    {"linear_probe": True, "learning_rate": 1e-3, "num_train_epochs": 2},
    from_scratch={"learning_rate": 1e-2, "num_train_epochs": 3, "min_steps": 200},
    linear_start={"classifier_norm": "cosine", "word_pairs": True}
    | {"learning_rate": 1e-3, "num_train_epochs": 1, "min_steps": 0},
    before_linear_start={"small_text": True},
)
_TAGGER = TaskPreset({"learning_rate": 5e-3, "num_train_epochs": 6, "min_steps": 400})
_TINY_TASK = {"learning_rate": 5e-2, "min_steps": 20}
_PRESETS: dict[Size, Preset] = {
    "tiny": Preset(
        {
            Classification: _CLASSIFIER._replace(from_scratch=_TINY_TASK, before_linear_start={}),
            Tagging: TaskPreset(_TINY_TASK),
        },
        model={
            "architecture": "skip-gram",
            "hidden_size": 12,
            "min_count": 1,
            "subsample": 0.0,
            "tagger_hidden_size": 10,
        },
        pretraining=_PRETRAINING,
    ),
    # A wide window favours topic and sentiment, which a classifier needs; a narrow one, syntax.
    "small": Preset(
        {
            Classification: _CLASSIFIER._replace(pretraining={"window": 30}),
            Tagging: _TAGGER._replace(
                pretraining={"window": 2}, before_linear_start={"window": 3, "subsample": 1e-3, "small_text": True}
            ),
        },
        model={"architecture": "skip-gram", "window": 10, "subsample": 1e-4},
        pretraining=_PRETRAINING | {"num_train_epochs": 10},
    ),
    "paper": Preset(
        {Classification: _CLASSIFIER._replace(before_linear_start={}), Tagging: _TAGGER},
        model={"architecture": "skip-gram", "hidden_size": 300, "negatives": 15, "share_negatives": False}
        | {"subsample": 1e-5, "subsample_formula": "paper"},
        pretraining=_PRETRAINING | {"num_train_epochs": 5, "phrases": [200, 100]},
    ),
}
_SMALL_TEXT, _TOKENS_TO_READ, _MOST_EPOCHS = 2_000_000, 60_000_000, 50
# Its updates go straight to the weights, with no optimizer and no autograd.
_UNREAD = {"optim", "optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "bf16"}
_UNREAD |= {"fp16", "freeze_embeddings", "discriminative_factor", "gradual_unfreezing"}


@dataclass(frozen=True)
class Word2VecOptions(Options):
    phrases: Sequence[float] = ()
    threads: PositiveInt | None = None
    small_text: bool = False
    engine: Literal["kernel", "torch"] = "kernel"


class Word2VecPretraining(Pretraining):
    options: Word2VecOptions

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        if request.held_out:
            raise InputError("word2vec has no perplexity. Leave out --validation, and use `evaluate` afterwards.")
        super().__init__(request, time_share)

    def default_arguments(self) -> Values:
        return super().default_arguments() | {"learning_rate": 0.05 if self.config.architecture == "cbow" else 0.025}

    def unread(self) -> set[str]:
        return super().unread() | _UNREAD

    @property
    def min_count(self) -> int:
        return self.config.min_count

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> tuple[Corpus, TextTokenizer]:
        corpus, tokenizer = super().scan(texts, tokenizer)
        if self.options.small_text and corpus.tokens < _SMALL_TEXT and "min_count" not in self.settings.given:
            self.config.min_count = 1
            self.settings = replace(self.settings, config={**self.settings.config, "min_count": 1})
        if not (self.options.phrases and corpus.tokens):
            return corpus, tokenizer
        corpus, passes = learn_phrases(corpus, self.options.phrases, self.min_count)
        logger.info(f"Learnt {sum(map(len, passes)):,} phrases.")
        return corpus, tokenizer.with_phrases(passes)

    def token_counts(self, model: PreTrainedModel, corpus: Corpus) -> torch.Tensor:
        return torch.from_numpy(corpus.counts.copy())

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        from .trainer_word2vec import Word2VecTrainer  # Only this stage waits for numba.

        if self.options.small_text and not self.settings.given & {"num_train_epochs", "max_steps"}:
            wanted = min(_TOKENS_TO_READ // corpus.tokens, _MOST_EPOCHS)
            arguments.num_train_epochs = max(arguments.num_train_epochs, wanted)
        return Word2VecTrainer(
            model,
            arguments,
            corpus,
            threads=self.options.threads,
            engine=self.options.engine,
            processing_class=tokenizer,
        )

    @classmethod
    def score(
        cls, model: PreTrainedModel, tokenizer: TextTokenizer, data: Source, columns: Columns
    ) -> dict[str, float]:
        path, *others = split_sources(data)
        if others or not isinstance(path, str | os.PathLike):
            raise InputError("Word vectors are scored on one file of analogies or similarities. Give its path.")
        return WordVectors(model, tokenizer).benchmark(path)


@dataclass(frozen=True)
class Word2VecTaskOptions(FineTuningOptions):
    word_pairs: bool = False


class Word2VecFineTuning(FineTuning):
    options: Word2VecTaskOptions

    def suits_linear_start(self) -> bool:
        return True

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return config.classifier_norm == "cosine"

    @property
    def fits_word_pairs(self) -> bool:
        is_linear = self.options.linear_probe and not self.config.classifier_hidden_size
        return self.options.word_pairs and is_linear and isinstance(self.request.task, Classification)

    def unread(self) -> set[str]:
        if self.fits_word_pairs:
            return super().unread() - {"linear_probe"}
        return super().unread() | ({"word_pairs"} if self.options.word_pairs else set())

    def build(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        trained = super().build(run, start, examples)
        vectors, unknown = trained.model.get_input_embeddings().weight.data, trained.model.config.unk_token_id
        if self.has_new_crf and self.has_linear_tagger and unknown is not None and not vectors[unknown].any():
            # Training may meet no unknown word, and zeros lie far from every word that it does meet. A BiLSTM copes.
            vectors[unknown] = vectors.mean(0)
        return trained

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from ...training.linear_start import LinearStart  # scikit-learn is slow to import.

        if not self.fits_word_pairs:
            return super().start_head(model, tokenizer, rows)
        start = LinearStart(model, tokenizer, rows, reads_states=self.probes, word_pairs=True)
        start.apply(start.task.cross_validated(self.request.seed))


WORD2VEC = Method(
    "word2vec",
    "Mikolov et al. 2013, https://arxiv.org/abs/1310.4546",
    Word2VecConfig,
    Word2VecTokenizer,
    _PRESETS,
    Word2VecPretraining,
    Word2VecFineTuning,
    field_readers={
        Pretraining: ("architecture", "objective", "*window", "*negatives", "noise_exponent", "subsample*"),
        Classification: ("ngram_count",),
    },
    converter=Converter(recognizes, convert, EXPORTS),
    characters_per_second=math.inf,
    most_epochs=50,
    title="Word2vec",
    lora_targets=("embeddings",),
    trainer_arguments={"learning_rate": 1e-4, "num_train_epochs": 10, "per_device_train_batch_size": 16},
)
METHODS = [WORD2VEC]
