"""The stages of the methods that are only an embedding matrix."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import torch
from pydantic import PositiveInt
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments

from ..base.scripts import is_unspaced
from ..base.tokenization_base import TextTokenizer
from ..data.corpus import Corpus
from ..data.examples import Example
from ..data.records import Columns
from ..data.sources import Source, split_sources
from ..data.word_discovery import SAMPLE_CHARACTERS, discover_words, some_in_units
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..runs.run import Run
from ..tasks.base import Task
from ..tasks.classification import Classification
from ..tasks.tagging import Tagging
from .fine_tuning import FineTuning, FineTuningOptions
from .pretraining import Pretraining
from .request import Request, Start, Trained
from .settings import Options, TaskPreset

logger = logging.getLogger(__name__)

CLASSIFIER = TaskPreset(
    {"linear_probe": True, "learning_rate": 1e-3, "num_train_epochs": 2},
    from_scratch={"learning_rate": 1e-2, "num_train_epochs": 3, "min_steps": 200},
    linear_start={"classifier_norm": "cosine", "word_pairs": True}
    | {"learning_rate": 1e-3, "num_train_epochs": 1, "min_steps": 0},
    before_linear_start={"small_text": True},
)
TAGGER = TaskPreset({"learning_rate": 5e-3, "num_train_epochs": 6, "min_steps": 400})
_TINY_TASK = {"learning_rate": 5e-2, "min_steps": 20}
TINY_TASKS: dict[type[Task], TaskPreset] = {
    Classification: CLASSIFIER._replace(from_scratch=_TINY_TASK, before_linear_start={}),
    Tagging: TaskPreset(_TINY_TASK),
}
_SMALL_TEXT, _TOKENS_TO_READ, _MOST_EPOCHS = 2_000_000, 60_000_000, 50
_LEAST_COUNT = 5  # Of a learnt word.
# The updates go straight to the weights, with no optimizer and no autograd.
_UNREAD = {"optim", "optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "bf16"}
_UNREAD |= {"fp16", "freeze_embeddings", "discriminative_factor", "gradual_unfreezing"}


@dataclass(frozen=True)
class VectorTrainingOptions(Options):
    threads: PositiveInt | None = None
    small_text: bool = False


def _sample(texts: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for text in texts:
        sample.append(text)
        if (size := size + len(text)) >= SAMPLE_CHARACTERS:
            break
    return sample


class VectorPretraining(Pretraining):
    options: VectorTrainingOptions
    learns_words = True
    _learnt: list[str] | None = None

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        if request.held_out:
            raise InputError(
                f"{request.start.method.name} has no perplexity. Leave out --validation, and use `evaluate` afterwards."
            )
        super().__init__(request, time_share)

    def unread(self) -> set[str]:
        return super().unread() | _UNREAD

    @property
    def min_count(self) -> int:
        return self.config.min_count

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> tuple[Corpus, TextTokenizer]:
        request, texts = self.request, iter(texts)
        may_learn = self.learns_words and self.options.split_chinese is None and request.start.is_new
        if may_learn and not isinstance(request.task, Tagging) and not request.has_first_presets:
            sample = _sample(texts)
            if len(tokenizer.tokenize("中文")) > 1 and is_unspaced(text[:10_000] for text in sample[:1000]):
                self._learnt = discover_words(
                    (text[:SAMPLE_CHARACTERS] for text in sample), max(self.min_count, _LEAST_COUNT)
                )
                tokenizer = tokenizer.with_learnt_words(self._learnt)
                logger.info(
                    f"Learnt {len(self._learnt):,} words of several characters. To read single characters, "
                    "pass --set split_chinese=true (pretrain.split_chinese for auto)."
                )
            texts = chain(sample, texts)
        corpus, tokenizer = super().scan(some_in_units(texts) if tokenizer.has_learnt_words else texts, tokenizer)
        if self.options.small_text and corpus.tokens < _SMALL_TEXT and "min_count" not in self.settings.given:
            self.config.min_count = 1
            self.settings = replace(self.settings, config={**self.settings.config, "min_count": 1})
        return corpus, tokenizer

    def grown(self, tokenizer: TextTokenizer, counts: dict[str, int]) -> TextTokenizer:
        tokenizer = super().grown(tokenizer, counts)
        if self._learnt is None:
            return tokenizer
        # A word that has no vector must fall back to its characters.
        return tokenizer.with_learnt_words(tokenizer.get_vocab().keys() & self._learnt)

    def token_counts(self, model: PreTrainedModel, corpus: Corpus) -> torch.Tensor:
        return torch.from_numpy(corpus.counts.copy())

    def fit_epochs_to(self, corpus: Corpus, arguments: TrainingArguments) -> None:
        if self.options.small_text and not self.settings.given & {"num_train_epochs", "max_steps"}:
            wanted = min(_TOKENS_TO_READ // corpus.tokens, _MOST_EPOCHS)
            arguments.num_train_epochs = max(arguments.num_train_epochs, wanted)

    @classmethod
    def score(
        cls, model: PreTrainedModel, tokenizer: TextTokenizer, data: Source, columns: Columns
    ) -> dict[str, float]:
        path, *others = split_sources(data)
        if others or not isinstance(path, str | os.PathLike):
            raise InputError("Word vectors are scored on one file of analogies or similarities. Give its path.")
        return WordVectors(model, tokenizer).benchmark(path)


@dataclass(frozen=True)
class VectorTaskOptions(FineTuningOptions):
    word_pairs: bool = False


class VectorFineTuning(FineTuning):
    options: VectorTaskOptions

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
        from .linear_start import LinearStart  # scikit-learn is slow to import.

        if not self.fits_word_pairs:
            return super().start_head(model, tokenizer, rows)
        LinearStart(model, tokenizer, rows, reads_states=self.probes, word_pairs=True).fit(self.request.seed)
