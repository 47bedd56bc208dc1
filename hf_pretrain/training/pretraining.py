"""The stage that learns from raw text. A method's subclass says how a corpus reaches its model."""

import copy
import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import torch
from transformers import PreTrainedConfig, PreTrainedModel, TrainingArguments, set_seed

from .._progress import progress
from ..base.tokenization_base import TextTokenizer
from ..data.corpus import Corpus
from ..data.encoding import UNKNOWN_IN_TRAINING
from ..data.examples import read_texts, texts_of
from ..data.records import Columns
from ..data.sources import Source, describe
from ..data.vocabulary import transfer_vocabulary
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import DataUse
from ..hub.loading import head_of, load_config, load_tokenizer, load_weights
from ..runs.reports import Report
from ..runs.run import Run
from ..tasks.base import Task
from .building import empty_tokenizer, new_config, use_vectors
from .request import ModelSource, Outcome, Request, Trained
from .settings import Values
from .stage import Stage, checking_settings, steps_per_epoch

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


def cannot_pretrain(name: str) -> InputError:
    """Return the error for raw text that is given to a model with no objective for it."""
    return InputError(
        f"{name} can be fine-tuned or self-trained here, but not pre-trained on raw text. "
        "Use `train` with --unlabeled and either --set cross_view=true or --self-train, or without --unlabeled."
    )


class ScannedText(NamedTuple):
    """This is the raw text after one pass, with what that pass has decided.

    Attributes:
        corpus: The text, with an id for every distinct word.
        tokenizer: The tokenizer that splits it so.
        min_count: How often a word must occur to join the vocabulary.
        learnt_words: The words that were found in a script without spaces.
        config_fields: What the model's config should record of these decisions.
    """

    corpus: Corpus
    tokenizer: TextTokenizer
    min_count: int
    learnt_words: list[str] | None = None
    config_fields: Values = {}


class Built(NamedTuple):
    """This is a model before its pre-training, with the text in its tokenizer's ids, and the card's row for that."""

    model: PreTrainedModel
    tokenizer: TextTokenizer
    corpus: Corpus
    report: Report


def require_text(corpus: Corpus, name: str) -> None:
    if not corpus.tokens:
        raise InputError(f"{name}: there is no text to train on. Check the file, and its column with --text-column.")


def corpus_report(purpose: str, name: str, corpus: Corpus) -> Report:
    """Return the card's row for a corpus."""
    return Report(data=[DataUse(purpose, name, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens")])


class Pretraining(Stage):
    """This stage trains on the raw text and on the texts of the labelled examples.

    Attributes:
        head: How the name of the model class that it trains ends.
        has_perplexity: Whether it can be scored on held-out text.
    """

    name = "pre-training"
    head = "ForPreTraining"
    fills_time = True
    reads_pool = True
    has_perplexity = True

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        source = request.source
        task = request.labelled.task if request.role.suits_task else Task()
        layers = request.preset.pretraining_layers(task, is_new=source.is_new, is_large=source.is_large)
        super().__init__(request, layers, time_share)
        self.fills_time = self.fills_time and request.role.may_fill_time

    def planned_source(self) -> ModelSource:
        """Return what this stage will leave, as far as the next stage can be planned from it."""
        config = copy.deepcopy(self.config)
        config.architectures = [self.head]
        return ModelSource(self.name, self.method, config)

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        raise NotImplementedError

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        raise NotImplementedError

    @classmethod
    def can_score(cls, config: PreTrainedConfig) -> bool:
        """Return whether a saved model has the head that `perplexity` needs."""
        return head_of(config) == cls.head

    @classmethod
    def corpus_of(cls, texts: Iterable[str], tokenizer: TextTokenizer) -> Corpus:
        return Corpus.from_texts(texts, tokenizer)

    @classmethod
    def score(
        cls, model: PreTrainedModel, tokenizer: TextTokenizer, data: Source, columns: Columns
    ) -> dict[str, float] | None:
        """Return what `evaluate` gives for a model without a task, or None if it lacks the head for that."""
        if not cls.can_score(model.config):
            return None
        texts = progress(read_texts(data, columns, "test"), "Reading", "texts")
        corpus = cls.corpus_of(texts, tokenizer)
        if not corpus.tokens:
            raise InputError(f"{describe(data)}: there is no text to score. Check the file.")
        coverage = 1 - corpus.share_of(tokenizer.unk_token_id)
        return {"perplexity": cls.perplexity(model, tokenizer, corpus), "coverage": coverage, "tokens": len(corpus)}

    def run(self, run: Run, source: ModelSource) -> Outcome:
        model, tokenizer, corpus, report = self.build(run, source)
        report += self.train(run, model, tokenizer, corpus)
        return Outcome(Trained(model, tokenizer), report)

    def build(self, run: Run, source: ModelSource) -> Built:
        """Read the text, and make or load a model whose vocabulary suits it."""
        name, texts = self.raw_texts()
        if source.is_new:
            old_tokenizer, texts = empty_tokenizer(self, run, texts)
        else:
            old_tokenizer = load_tokenizer(source.name, source.config).for_task(Pretraining.name)
            old_tokenizer.set_word_rule(None)
        scanned = self.scan(texts, old_tokenizer)
        corpus, tokenizer = self._in_vocabulary(scanned, name)
        report = corpus_report(self.name, name, corpus)

        set_seed(self.request.setup.seed)
        if source.is_new:
            model = self.method.models[self.head](new_config(self, tokenizer, source.vectors))
        else:
            model = self._continued(source, old_tokenizer, tokenizer)
        model.config.update(scanned.config_fields)
        if source.vectors is not None:
            self.start_embeddings(model, tokenizer, source.vectors)
        return Built(model, tokenizer, corpus, report)

    def corpus_for_training(self, texts: Iterable[str], tokenizer: TextTokenizer) -> Corpus:
        """Return the texts as `build` would have them, for a tokenizer that is already made."""
        return self.corpus_of(progress(texts, "Reading", "texts"), tokenizer)

    def raw_texts(self) -> tuple[str, Iterator[str]]:
        """Return the name of all the text that this stage reads, and the texts."""
        raw = self.request.raw
        labelled = self.request.labelled
        names = []
        if raw is not None:
            names.append(raw.name)
        if labelled.name:
            names.append(f"the texts of {labelled.name}")
        examples = chain(raw or (), labelled.pool)
        return ", and ".join(names), (text for example in examples for text in texts_of(example))

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> ScannedText:
        """Read the texts once, by the tokenizer's rules."""
        corpus = Corpus.scan(progress(texts, "Reading", "texts"), tokenizer)
        return ScannedText(corpus, tokenizer, self.options.min_count)

    def grown_tokenizer(self, scanned: ScannedText, counts: dict[str, int]) -> TextTokenizer:
        """Return the tokenizer with the frequent words, whose `counts` these are, added to its vocabulary."""
        return scanned.tokenizer.with_counts(counts, self.options.max_vocab_size)

    def _in_vocabulary(self, scanned: ScannedText, name: str) -> tuple[Corpus, TextTokenizer]:
        """Return the text in the ids of the grown tokenizer, and that tokenizer."""
        require_text(scanned.corpus, name)
        counts = scanned.corpus.frequent_words(scanned.min_count)
        if not counts and self.request.source.is_new:
            raise InputError(
                f"{name}: no word occurs min_count={scanned.min_count} times. Add text, or pass --set min_count=1."
            )
        tokenizer = self.grown_tokenizer(scanned, counts)
        corpus = scanned.corpus.in_vocabulary(tokenizer)
        unknown = corpus.share_of(tokenizer.unk_token_id)
        logger.info(f"{corpus.tokens:,} tokens, {len(tokenizer):,} words; {unknown:.1%} of the tokens are unknown.")
        if unknown > UNKNOWN_IN_TRAINING and corpus.spelt is None:
            logger.warning(
                f"{unknown:.0%} of the tokens are unknown. Add text, lower min_count or raise max_vocab_size."
            )
        return corpus, tokenizer

    def load(self, source: ModelSource) -> PreTrainedModel:
        """Return the saved model with this stage's head and settings."""
        if head_of(source.config) != self.head:
            logger.warning(f"{source.name} has no pre-training head, so the output weights are newly initialised.")
        config = self.settings.apply_to(load_config(source.name))
        return load_weights(source.name, config, self.head, new_head=True)

    def _continued(
        self, source: ModelSource, old_tokenizer: TextTokenizer, tokenizer: TextTokenizer
    ) -> PreTrainedModel:
        """Return the saved model, with rows for the words that `tokenizer` has gained."""
        model = self.load(source)
        if tokenizer is old_tokenizer:
            return model
        logger.info(f"{len(tokenizer) - len(old_tokenizer):,} new words were added to the vocabulary.")
        return transfer_vocabulary(model, old_tokenizer, tokenizer)

    def start_embeddings(self, model: PreTrainedModel, tokenizer: TextTokenizer, vectors: WordVectors) -> None:
        """Copy `vectors` into the embedding matrix, and into a new model's output layer if that has its shape."""
        use_vectors(model, tokenizer, vectors)
        embeddings = model.get_input_embeddings().weight
        decoder = model.get_output_embeddings()
        if self.request.source.is_new and decoder is not None and decoder.weight.shape == embeddings.shape:
            decoder.weight.data.copy_(embeddings)

    def train(self, run: Run, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> Report:
        """Train `model` in place, and return the report."""
        report = self.before_training(run, model, tokenizer, corpus)
        arguments = self.arguments(run.folder.stage(self.name))
        with checking_settings():
            trainer = self.make_trainer(model, tokenizer, corpus, arguments)
        report += self.fit(run, self.name, trainer, self.time_share)
        self.after_training(model, tokenizer, corpus)
        return report

    def most_steps(self, trainer: "Trainer", preset_steps: int) -> float:
        before_overfitting = max(self.method.most_epochs * steps_per_epoch(trainer), preset_steps)
        return min(super().most_steps(trainer, preset_steps), before_overfitting)

    def before_training(self, run: Run, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> Report:
        """Give the model what it takes from the text before its first step, and return the report of that."""
        self.observe(model, corpus)
        return Report()

    def after_training(self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> None:
        """Do any work on the model that follows its last step."""

    def observe(self, model: PreTrainedModel, corpus: Corpus) -> None:
        """Tell the model how common each token is."""
        model.observe_counts(self.token_counts(model, corpus))

    def token_counts(self, model: PreTrainedModel, corpus: Corpus) -> torch.Tensor:
        """Return how often the model will have to predict each id."""
        counts = torch.from_numpy(corpus.counts.copy())
        for boundary in {model.config.bos_token_id, model.config.eos_token_id} - {None}:
            counts[boundary] += corpus.lines
        return counts
