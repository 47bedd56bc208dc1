"""The stage that learns from raw text. A method's subclass says how a corpus reaches its model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import torch
from pydantic import NonNegativeInt, PositiveInt
from transformers import PreTrainedConfig, PreTrainedModel, TrainingArguments, set_seed

from .._progress import progress
from ..base.tokenization_base import TextTokenizer
from ..data.corpus import Corpus
from ..data.encoding import UNKNOWN_IN_TRAINING
from ..data.examples import read_texts, texts_of
from ..data.records import Columns
from ..data.sources import Source, describe
from ..data.vocabulary import transfer_vocabulary, vocabulary_settings
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import head_of, load_config, load_tokenizer, load_weights
from ..runs.guards import last_whole_checkpoint
from ..runs.run import Run
from ..tasks.base import Task
from ..tasks.classification import Classification
from .building import empty_tokenizer, new_config, use_vectors
from .request import Request, Start, Trained
from .settings import Options, Overrides
from .stage import Stage, checking_settings

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VectorOptions(Options):
    """For a stage whose embedding matrix can start from word vectors of its own raw text."""

    vector_epochs: NonNegativeInt = 0
    threads: PositiveInt | None = None


def plan_vectors(stage: Stage, options: VectorOptions, width: int, time_share: float) -> "Pretraining":
    """A stage of the method's `vector_method`, on the same raw text."""
    request, method = stage.request, stage.method.vector_method
    assert method is not None
    given = Overrides({"hidden_size": width, "num_train_epochs": options.vector_epochs, "threads": options.threads})
    is_for_classifier = isinstance(request.task, Classification) and not request.has_first_presets
    own = replace(request, start=Start(method.name, method), overrides=given, held_out=[], callbacks=())
    own = replace(
        own, device="cpu" if request.uses_cpu else request.device, task=request.task if is_for_classifier else Task()
    )
    vector_stage = method.plan_pretraining(own, time_share)
    vector_stage.name, vector_stage.fills_time = "word vectors", False
    vector_stage.learns_words = False  # The model that they start reads small units.
    if "vector_epochs" not in stage.settings.given:
        # A small text may then be read more often.
        vector_stage.settings = replace(vector_stage.settings, given=frozenset(("hidden_size", "threads")))
    return vector_stage


def plan_vector_stage(stage: Stage, options: VectorOptions) -> "Pretraining | None":
    """For a new model's embedding matrix."""
    request = stage.request
    if not (stage.method.vector_method and options.vector_epochs and request.start.is_new and request.vectors is None):
        return None
    return plan_vectors(stage, options, getattr(stage.config, stage.config.embedding_size_field), stage.time_share / 5)


def unread_vector_options(stage: Stage, options: VectorOptions) -> set[str]:
    """No epochs are a wish that is met."""
    return set() if stage.vector_stage else {"threads", *["vector_epochs"] * bool(options.vector_epochs)}


def initial_vectors(stage: Stage, run: Run, corpus: Corpus, tokenizer: TextTokenizer) -> WordVectors | None:
    """From the stage's `vector_stage`, unless it is about to resume from a checkpoint."""
    source = stage.vector_stage
    if not isinstance(source, Pretraining) or last_whole_checkpoint(run.folder.stage(stage.name)):
        return None
    config = source.settings.apply_to(source.method.config_class(**vocabulary_settings(tokenizer)))
    model = source.method.models[source.head](config)
    source.train(run, model, tokenizer, corpus)
    return WordVectors(model, tokenizer)


class Pretraining(Stage):
    name = "pre-training"
    head = "ForPreTraining"  # How the name of the class that it trains ends.
    fills_time = reads_pool = True
    learns_words = False  # Of a script without spaces.

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        preset, start = request.preset, request.start
        layers = [preset.model, preset.pretraining, preset.for_task(request.task).pretraining]
        layers += [] if request.has_first_presets else [preset.for_task(request.task).before_linear_start]
        if not start.is_new:
            layers = [preset.pretraining, preset.continued, preset.continued_large if start.is_large else {}]
        super().__init__(request, layers, request.overrides.main, time_share)

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        raise NotImplementedError

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        raise NotImplementedError

    @classmethod
    def can_score(cls, config: PreTrainedConfig) -> bool:
        return head_of(config) == cls.head

    @classmethod
    def corpus_of(cls, texts: Iterable[str], tokenizer: TextTokenizer) -> Corpus:
        return Corpus.from_texts(texts, tokenizer)

    @classmethod
    def score(
        cls, model: PreTrainedModel, tokenizer: TextTokenizer, data: Source, columns: Columns
    ) -> dict[str, float] | None:
        """What `evaluate` gives for a model without a task; None if it lacks the head for that."""
        if not cls.can_score(model.config):
            return None
        corpus = cls.corpus_of(progress(read_texts(data, columns, "test"), "Reading", "texts"), tokenizer)
        if not corpus.tokens:
            raise InputError(f"{describe(data)}: there is no text to score. Check the file.")
        coverage = 1 - corpus.share_of(tokenizer.unk_token_id)
        return {"perplexity": cls.perplexity(model, tokenizer, corpus), "coverage": coverage, "tokens": len(corpus)}

    def unread(self) -> set[str]:
        unread = {"label_smoothing_factor", *self.method.unread_fields([type(self)])}
        return super().unread() | unread

    @property
    def min_count(self) -> int:
        return self.options.min_count

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> tuple[Corpus, TextTokenizer]:
        """The text with an id for every distinct word, and the tokenizer that splits it so."""
        return Corpus.scan(progress(texts, "Reading", "texts"), tokenizer), tokenizer

    def grown(self, tokenizer: TextTokenizer, counts: dict[str, int]) -> TextTokenizer:
        return tokenizer.with_counts(counts, self.options.max_vocab_size)

    def token_counts(self, model: PreTrainedModel, corpus: Corpus) -> torch.Tensor:
        """How often the model will have to predict each id."""
        counts = torch.from_numpy(corpus.counts.copy())
        counts[list({model.config.bos_token_id, model.config.eos_token_id} - {None})] += corpus.lines
        return counts

    def observe(self, model: PreTrainedModel, corpus: Corpus) -> None:
        model.observe_counts(self.token_counts(model, corpus))

    def raw_texts(self) -> tuple[str, Iterator[str]]:
        """Their name, and the texts."""
        request = self.request
        names = [
            *([request.raw.name] if request.raw else []),
            *([f"the texts of {request.source}"] * bool(request.source)),
        ]
        return ", and ".join(names), (text for row in chain(request.raw or (), request.pool) for text in texts_of(row))

    def start_embeddings(self, model: PreTrainedModel, tokenizer: TextTokenizer, vectors: WordVectors) -> None:
        use_vectors(model, tokenizer, vectors)
        embeddings, decoder = model.get_input_embeddings().weight, model.get_output_embeddings()
        if self.request.start.is_new and decoder is not None and decoder.weight.shape == embeddings.shape:
            decoder.weight.data.copy_(embeddings)

    def run(self, run: Run, start: Start) -> Trained:
        request, (source, texts) = self.request, self.raw_texts()
        if start.is_new:
            old_tokenizer, texts = empty_tokenizer(self, run, texts)
        else:
            old_tokenizer = load_tokenizer(start.name, start.config).for_task(Pretraining.name)
            old_tokenizer.set_word_rule(None)
        corpus, tokenizer = self._read(texts, source, old_tokenizer)
        run.facts.data.append((self.name, source, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens"))

        set_seed(request.seed)
        if start.is_new:
            model = self.method.models[self.head](new_config(self, tokenizer))
        else:
            model = self._continued(start, old_tokenizer, tokenizer)
        if (vectors := request.vectors or initial_vectors(self, run, corpus, tokenizer)) is not None:
            self.start_embeddings(model, tokenizer, vectors)
        self.train(run, model, tokenizer, corpus)
        return Trained(model, tokenizer)

    def train(self, run: Run, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
        self.observe(model, corpus)
        with checking_settings():
            trainer = self.make_trainer(model, tokenizer, corpus, self.arguments(run.folder.stage(self.name)))
        self.fit(run, self.name, trainer, self.time_share)

    def _read(self, texts: Iterable[str], source: str, tokenizer: TextTokenizer) -> tuple[Corpus, TextTokenizer]:
        """The text in the ids of `tokenizer` grown by the text's frequent words, and that tokenizer."""
        corpus, tokenizer = self.scan(texts, tokenizer)
        if not corpus.tokens:
            raise InputError(
                f"{source}: there is no text to train on. Check the file, and its column with --text-column."
            )
        if not (words := corpus.frequent_words(self.min_count)) and self.request.start.is_new:
            raise InputError(
                f"{source}: no word occurs min_count={self.min_count} times. Add text, or pass --set min_count=1."
            )
        tokenizer = self.grown(tokenizer, words)
        corpus = corpus.in_vocabulary(tokenizer)
        unknown = corpus.share_of(tokenizer.unk_token_id)
        logger.info(f"{corpus.tokens:,} tokens, {len(tokenizer):,} words; {unknown:.1%} of the tokens are unknown.")
        if unknown > UNKNOWN_IN_TRAINING and corpus.spelt is None:
            logger.warning(
                f"{unknown:.0%} of the tokens are unknown. Add text, lower min_count or raise max_vocab_size."
            )
        return corpus, tokenizer

    def _continued(self, start: Start, old_tokenizer: TextTokenizer, tokenizer: TextTokenizer) -> PreTrainedModel:
        if head_of(start.config) != self.head:
            logger.warning(f"{start.name} has no pre-training head, so the output weights are newly initialised.")
        model = load_weights(start.name, self.settings.apply_to(load_config(start.name)), self.head, new_head=True)
        if tokenizer is old_tokenizer:
            return model
        logger.info(f"{len(tokenizer) - len(old_tokenizer):,} new words were added to the vocabulary.")
        return transfer_vocabulary(model, old_tokenizer, tokenizer)
