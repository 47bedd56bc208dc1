"""Cross-View Training's presets, its options, and its one stage."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt
from transformers import PreTrainedModel, TokenizersBackend, TrainerCallback, TrainingArguments

from ..._progress import progress
from ...base.tokenization_base import TextTokenizer
from ...callbacks.cross_view import CrossViewCallback
from ...callbacks.loss_terms import LossTermsCallback
from ...data.corpus import Corpus
from ...data.encoding import Encoder
from ...data.examples import Example
from ...data.fingerprints import RawText
from ...data.streams import SpeltSegments
from ...errors import InputError
from ...runs.reports import Report
from ...runs.run import Run
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...tasks.multi_task import MultiTask
from ...tasks.parsing import Parsing
from ...tasks.tagging import Tagging
from ...tasks.translation import Translation
from ...training.building import use_vectors
from ...training.fine_tuning import CharacterFineTuning, FineTuningOptions, all_texts, labels_report
from ...training.heads.starts import HeadFacts, LinearCrfStart, RidgeStart
from ...training.method import Method
from ...training.pretraining import corpus_report
from ...training.readers import reads
from ...training.request import ModelSource, Outcome, Request
from ...training.settings import Preset, TaskPreset
from ...training.vector_start import VectorOptions, VectorStart
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_cross_view import CrossViewConfig
from .control_cross_view import LEAST_HELD_OUT, better_of
from .tokenization_cross_view import CrossViewTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_TASKS = (Classification, Tagging, Parsing, Translation, MultiTask)
_TINY_TASK = {
    "learning_rate": 3e-2,
    "adam_beta2": 0.95,
    "average_decay": 0.5,
    "min_steps": 20,
    "supervised_control": True,
}
# At a higher learning rate the decoder learns to ignore the source before it can use it.
_TINY_TRANSLATOR = _TINY_TASK | {"learning_rate": 3e-3, "decoder_size": 128, "min_steps": 150}
_TINY = Preset(
    tasks={**dict.fromkeys(_TASKS, TaskPreset(_TINY_TASK)), Translation: TaskPreset(_TINY_TRANSLATOR)},
    model={
        "embedding_size": 12,
        "max_characters": 10,
        "character_size": 5,
        "filters": [[2, 4], [3, 7]],
        "lstm_size": 9,
        "projection_size": 0,
        "hidden_size": 16,
        "head_size": 13,
        "relation_size": 6,
        "labelled_dropout": 0.1,
        "unlabelled_dropout": 0.05,
        "cross_view_weight": 0.1,
        "min_count": 1,
        "target_vocab_size": 330,
        "decoder_size": 24,
        "decoder_layers": 1,
        "beams": 2,
        "teacher_beams": 2,
    },
)

_SMALL_TASK = {
    "learning_rate": 4e-3,
    "adam_beta2": 0.99,
    "warmup_steps": 0.05,
    "average_decay": 0.99,
    "cross_view_delay": 0.25,
    "sequence_length": 50,
    "num_train_epochs": 10,
    "min_steps": 1500,
    "supervised_control": True,
}
_SMALL_TRANSLATOR = _SMALL_TASK | {"labelled_dropout": 0.2, "per_device_train_batch_size": 64, "learning_rate": 3e-3}
# A young teacher's translations ignore their source, and the students share its decoder.
_SMALL_TRANSLATOR |= {"cross_view_delay": 0.5, "cross_view_weight": 0.2}
_LINEAR_START = {
    "pool_embeddings": True,
    "linear_probe": True,
    "freeze_embeddings": True,
    "vector_epochs": 5,
    "supervised_control": False,
}  # Without the vectors it has no chance.
_SMALL_CLASSIFIER = TaskPreset(_SMALL_TASK, linear_start=_LINEAR_START | {"learning_rate": 2e-4, "min_steps": 0})
_SMALL = Preset(
    tasks={
        **dict.fromkeys(_TASKS, TaskPreset(_SMALL_TASK, tagger={"vector_epochs": 15, "confidence_power": 4.0})),
        Classification: _SMALL_CLASSIFIER,
        Translation: TaskPreset(_SMALL_TRANSLATOR),
    },
    model={
        "embedding_size": 96,
        "character_size": 24,
        "filters": [[2, 32], [3, 32], [4, 32]],
        "lstm_size": 128,
        "projection_size": 0,
        "hidden_size": 192,
        "head_size": 96,
        "relation_size": 32,
        "labelled_dropout": 0.35,
        "word_dropout": 0.05,
        "max_vocab_size": 30000,
        "target_vocab_size": 4000,
        "decoder_size": 256,
        "decoder_layers": 1,
        "beams": 5,
        "teacher_beams": 2,
    },
)

# The authors' learning rate is 0.5 * min(1, t / 5000) / (1 + 0.005 * sqrt(t)). This schedule has the same peak.
_PAPER_TASK = TaskPreset(
    base={
        "optim": "sgd",
        "optim_args": "momentum=0.9",
        "learning_rate": 0.37,
        "per_device_train_batch_size": 64,
        "lr_scheduler_type": "inverse_sqrt",
        "warmup_steps": 2500,
        "lr_scheduler_kwargs": {"timescale": 20000},
        "average_decay": 0.998,
        "sequence_length": 100,
        "max_steps": 100000,
    },
    tagger={"tagger_crf": False, "tag_constraints": False},
)
_PAPER = Preset(dict.fromkeys(_TASKS, _PAPER_TASK), model={"max_vocab_size": 400000})

_CONTROL_NAME = "supervised control"
_CONTROL_TIME_SHARE = 0.3  # Its steps take less than half as long.
_LONG_TEXT_CHARACTERS = 400
_SENTENCE_ENDS = frozenset(".!?。！？")


@dataclass(frozen=True)
class CrossViewOptions(FineTuningOptions, VectorOptions):
    sequence_length: PositiveInt = 70
    unlabeled_batch_size: PositiveInt | None = None
    cross_view_delay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    supervised_control: bool = False


def _sentences(examples: Iterable[Example], tokenizer: TextTokenizer, longest: int) -> Iterator[list[str]]:
    """Yield each text's words. A text of more than `longest` is broken at the ends of its sentences."""
    encoder = Encoder(tokenizer)
    for example in progress(examples, "Reading", "texts"):
        words = encoder.words(example)
        start = 0
        if len(words) > longest:
            for end, word in enumerate(words, 1):
                if word in _SENTENCE_ENDS:
                    yield words[start:end]
                    start = end
        yield words[start:]


class RawSentences:
    """These are the raw text's sentences. They are read when they are first needed, and only once."""

    def __init__(self, raw: RawText, longest: int) -> None:
        self.name = raw.name
        self._raw = raw
        self._longest = longest
        self._corpus: Corpus | None = None

    def corpus(self, tokenizer: TextTokenizer) -> Corpus:
        """Return the sentences, word by word as they are written."""
        if self._corpus is None:
            self._corpus = Corpus.scan(_sentences(self._raw, tokenizer, self._longest), tokenizer)
            if not self._corpus.tokens:
                raise InputError(f"{self.name}: there is no unlabelled text. Check the file, and its --text-column.")
        return self._corpus


class BagStart(RidgeStart):
    """This start needs no trained encoder, since the stage trains the word vectors that the bag pools."""

    name = "ridge regression on the pooled word vectors"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return head.linear_probe and head.config.pool_embeddings and isinstance(head.task, Classification)


class CrossViewStage(VectorStart, CharacterFineTuning):
    """This stage learns from the labels, and from any raw text through the cross-view loss."""

    options: CrossViewOptions
    reads_raw_text = True
    head_starts = (LinearCrfStart, BagStart)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._raw: RawSentences | None = None
        if request.raw is not None and not request.self_train:
            self._raw = RawSentences(request.raw, self.options.sequence_length)
            self.fills_time = True
            self.vector_stage = self.plan_embedding_start()
            # The steps of the delay take about half as long as those that are timed.
            self.time_share /= 1 - self.options.cross_view_delay / 2

    def suits_linear_start(self) -> bool:
        """Return True for a few long texts, on which the LSTMs get too few steps to find the words that matter."""
        request = self.request
        examples = request.labelled.examples
        trains_vectors = request.source.is_new and request.raw is not None and not request.self_train
        has_vectors = trains_vectors or request.source.vectors is not None
        has_long_texts = sum(map(len, all_texts(examples))) > _LONG_TEXT_CHARACTERS * len(examples)
        return request.labelled.has_few_labels and has_vectors and has_long_texts

    @reads(
        "sequence_length",
        "unlabeled_batch_size",
        "unlabelled_dropout",
        "attention_dropout",
        "cross_view_delay",
        "cross_view_weight",
        "confidence_power",
        "teacher_beams",
        "supervised_control",
    )
    def has_raw_text(self) -> bool:
        return self._raw is not None

    def _wants_control(self) -> bool:
        return self.options.supervised_control and self.has_raw_text()

    @reads(switch="supervised_control")
    def has_control(self) -> bool:
        """Return whether a model is also trained on the labels alone, and the better of the two is kept."""
        can_compare = len(self.request.labelled.held_out) >= LEAST_HELD_OUT
        return self._wants_control() and self.builds_model() and can_compare

    def run(self, run: Run, source: ModelSource) -> Outcome:
        if self.has_control():
            control = self._run_control(run, source)
            joint = super().run(run, source)
            return better_of(joint, control, self.request.labelled.held_out)
        if self._wants_control():
            logger.info(
                f"To compare the result with the supervised baseline, give {LEAST_HELD_OUT} --validation examples "
                "or more."
            )
        return super().run(run, source)

    def _run_control(self, run: Run, source: ModelSource) -> Outcome:
        request = self.request
        labelled = request.labelled
        without_raw_text = Request(request.source, request.setup, request.overrides, labelled, None, request.callbacks)
        stage = CrossViewStage(without_raw_text)
        outcome = stage.train(run, source, labelled.examples, _CONTROL_NAME, _CONTROL_TIME_SHARE)
        return outcome.after(labels_report(_CONTROL_NAME, labelled))

    def keeps_rare_words(self, examples: list[Example]) -> bool:
        return not self.has_raw_text() and super().keeps_rare_words(examples)

    def count_spellings(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        counts = super().count_spellings(tokenizer, examples)
        if self._raw is not None:
            counts.update(self._raw.corpus(tokenizer).frequent_words(1))
        return counts

    def before_training(self, run: Run, model: PreTrainedModel, tokenizer: TokenizersBackend) -> Report:
        if self._raw is None:
            return Report()
        corpus = self._raw.corpus(tokenizer)
        report = corpus_report("cross-view loss", self._raw.name, corpus)
        if not self.has_vector_stage():
            return report
        vectors, vector_report = self.train_vectors(run, corpus.in_vocabulary(tokenizer), tokenizer)
        if vectors is not None:
            use_vectors(model, tokenizer, vectors)
        return report + vector_report

    def make_trainer(
        self,
        model: PreTrainedModel,
        tokenizer: TokenizersBackend,
        rows: list[Example],
        evaluation_rows: list[Example] | None,
        arguments: TrainingArguments,
    ) -> "Trainer":
        trainer = super().make_trainer(model, tokenizer, rows, evaluation_rows, arguments)
        if self._raw is None:
            return trainer
        length = self.options.sequence_length
        sentences = SpeltSegments(self._raw.corpus(tokenizer).in_vocabulary(tokenizer), length, tokenizer)
        trainer.remove_callback(LossTermsCallback)  # The cross-view callback includes it.
        # The delay comes with the schedule, so that the steps that measure the pace have both losses.
        trainer.add_callback(CrossViewCallback(sentences, self.options.unlabeled_batch_size, length, 0, delay=0.0))
        return trainer

    def schedule(self, trainer: "Trainer", steps: int, is_timed: bool = False) -> list[TrainerCallback]:
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, CrossViewCallback):
                callback.delay = self.options.cross_view_delay
        return super().schedule(trainer, steps, is_timed)


CVT = Method(
    "cvt",
    "Clark et al. 2018, https://arxiv.org/abs/1809.08370",
    CrossViewConfig,
    CrossViewTokenizer,
    {"tiny": _TINY, "small": _SMALL, "paper": _PAPER},
    fine_tuning=CrossViewStage,
    field_readers={
        Task: ("pool_embeddings",),
        Classification: ("head_size",),
        Tagging: ("head_size", "label_smoothing", "tag_*", "tagger_crf", "tagger_miss_cost", "confidence_power"),
        Parsing: ("head_size", "relation_size"),
        Translation: ("label_smoothing", "target_vocab_size", "decoder_*", "attention_dropout", "*beams"),
    },
    vector_method=WORD2VEC,
    title="Cross-View Training",
    lora_targets=("model.embeddings",),
)
METHODS = [CVT]
