"""The stages of the methods that are only an embedding matrix."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import torch
from pydantic import PositiveInt
from transformers import PreTrainedConfig, PreTrainedModel, TrainingArguments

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
from .building import script_sample
from .fine_tuning import FineTuning, FineTuningOptions
from .heads.starts import HeadFacts, NgramStart
from .pretraining import Pretraining, ScannedText
from .readers import reads
from .request import ModelSource, Trained
from .settings import Options, TaskPreset

logger = logging.getLogger(__name__)

CLASSIFIER = TaskPreset(
    base={"linear_probe": True, "learning_rate": 1e-3, "num_train_epochs": 2},
    from_scratch={"learning_rate": 1e-2, "num_train_epochs": 3, "min_steps": 200},
    linear_start={
        "classifier_norm": "cosine",
        "word_pairs": True,
        "learning_rate": 1e-3,
        "num_train_epochs": 1,
        "min_steps": 0,
    },
    before_linear_start={"small_text": True},
)
TAGGER = TaskPreset({"learning_rate": 5e-3, "num_train_epochs": 6, "min_steps": 400})
_TINY_TASK = {"learning_rate": 5e-2, "min_steps": 20}
TINY_TASKS: dict[type[Task], TaskPreset] = {
    Classification: CLASSIFIER._replace(from_scratch=_TINY_TASK, before_linear_start={}),
    Tagging: TaskPreset(_TINY_TASK),
}

# With `small_text`, a text of fewer tokens than this keeps every word.
_SMALL_TEXT_TOKENS = 2_000_000
# With `small_text`, the epochs grow until this many tokens have been read, or up to this limit.
_TOKENS_TO_READ = 60_000_000
_MOST_EPOCHS = 50
_LEAST_COUNT_OF_LEARNT_WORD = 5


@dataclass(frozen=True)
class VectorTrainingOptions(Options):
    threads: PositiveInt | None = None
    small_text: bool = False
    max_tokens: PositiveInt | None = None


def _take_sample(texts: Iterator[str]) -> list[str]:
    """Return the first texts, as many as word discovery reads, and leave the rest in `texts`."""
    sample = []
    characters = 0
    for text in texts:
        sample.append(text)
        characters += len(text)
        if characters >= SAMPLE_CHARACTERS:
            break
    return sample


class VectorPretraining(Pretraining):
    """This stage trains word vectors, after finding the words if the script has no spaces."""

    options: VectorTrainingOptions
    has_perplexity = False

    def backpropagates(self) -> bool:
        return False  # The updates go straight to the weights.

    def _may_learn_words(self) -> bool:
        request = self.request
        is_allowed = request.role.may_learn_words and request.setup.rules.learns_words
        is_undecided = request.source.is_new and self.options.split_chinese is None
        return is_allowed and is_undecided and not isinstance(request.labelled.task, Tagging)

    def _learn_words(self, sample: list[str], tokenizer: TextTokenizer) -> list[str] | None:
        """Return the words of several characters in `sample`, or None if its script has spaces."""
        splits_characters = len(tokenizer.tokenize("中文")) > 1
        if not splits_characters or not is_unspaced(script_sample(sample)):
            return None
        min_count = max(self.config.min_count, _LEAST_COUNT_OF_LEARNT_WORD)
        words = discover_words((text[:SAMPLE_CHARACTERS] for text in sample), min_count)
        logger.info(
            f"Learnt {len(words):,} words of several characters. To read single characters, "
            "pass --set split_chinese=true (pretrain.split_chinese for auto)."
        )
        return words

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> ScannedText:
        learnt_words = None
        if self._may_learn_words():
            rest = iter(texts)
            sample = _take_sample(rest)
            texts = chain(sample, rest)
            learnt_words = self._learn_words(sample, tokenizer)
        if learnt_words is not None:
            tokenizer = tokenizer.with_learnt_words(learnt_words)
        if tokenizer.has_learnt_words:
            texts = some_in_units(texts)
        corpus = super().scan(texts, tokenizer).corpus

        min_count = self.config.min_count
        if self.options.small_text and corpus.tokens < _SMALL_TEXT_TOKENS and "min_count" not in self.settings.given:
            min_count = 1
        return ScannedText(corpus, tokenizer, min_count, learnt_words, config_fields={"min_count": min_count})

    def corpus_for_training(self, texts: Iterable[str], tokenizer: TextTokenizer) -> Corpus:
        if tokenizer.has_learnt_words:
            texts = some_in_units(texts)
        return super().corpus_for_training(texts, tokenizer)

    def grown_tokenizer(self, scanned: ScannedText, counts: dict[str, int]) -> TextTokenizer:
        tokenizer = super().grown_tokenizer(scanned, counts)
        if scanned.learnt_words is None:
            return tokenizer
        # A word that has no vector must fall back to its characters.
        return tokenizer.with_learnt_words(tokenizer.get_vocab().keys() & scanned.learnt_words)

    def token_counts(self, model: PreTrainedModel, corpus: Corpus) -> torch.Tensor:
        return torch.from_numpy(corpus.counts.copy())

    def fit_epochs_to(self, corpus: Corpus, arguments: TrainingArguments) -> None:
        """Raise the epochs in `arguments` for a small text, or lower them for a large one, as the options ask."""
        if self.settings.has_given_length:
            return
        if self.options.small_text:
            wanted = min(_TOKENS_TO_READ // corpus.tokens, _MOST_EPOCHS)
            arguments.num_train_epochs = max(arguments.num_train_epochs, wanted)
        if self.options.max_tokens is not None:
            arguments.num_train_epochs = min(arguments.num_train_epochs, self.options.max_tokens / corpus.tokens)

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
    """This stage trains a task on word vectors. A classifier also gets weights for words and word pairs."""

    options: VectorTaskOptions

    def suits_linear_start(self) -> bool:
        return True

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return config.classifier_norm == "cosine"

    def describe_head(self) -> HeadFacts:
        return replace(super().describe_head(), word_pairs=self.options.word_pairs)

    @reads(switch="word_pairs")
    def fits_ngrams(self) -> bool:
        return isinstance(self.head_start, NgramStart)

    def build(self, run: Run, source: ModelSource, examples: list[Example]) -> Trained:
        trained = super().build(run, source, examples)
        head = self.head_facts
        vectors = trained.model.get_input_embeddings().weight.data
        unknown = trained.model.config.unk_token_id
        if head.new_crf is not None and head.is_linear_tagger and unknown is not None and not vectors[unknown].any():
            # Training may meet no unknown word, and zeros lie far from every word that it does meet. A BiLSTM copes.
            vectors[unknown] = vectors.mean(0)
        return trained
