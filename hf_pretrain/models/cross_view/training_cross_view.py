"""Cross-View Training's presets, its options, and its one stage."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt
from transformers import PreTrainedModel, TokenizersBackend, TrainerCallback, TrainingArguments

from ..._progress import progress
from ...base.tokenization_base import TextTokenizer
from ...callbacks.cross_view import CrossViewCallback
from ...callbacks.loss_terms import LossTermsCallback
from ...data.corpus import Corpus
from ...data.encoding import Encoder
from ...data.examples import Example, texts_of
from ...data.streams import SpeltSegments
from ...errors import InputError
from ...runs.run import Run
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...tasks.multi_task import MultiTask
from ...tasks.parsing import Parsing
from ...tasks.tagging import Tagging
from ...tasks.translation import Translation
from ...training.building import use_vectors
from ...training.fine_tuning import CharacterFineTuning, FineTuningOptions
from ...training.method import Method
from ...training.pretraining import VectorOptions, initial_vectors, plan_vector_stage, unread_vector_options
from ...training.request import Request, Start, Trained
from ...training.settings import Preset, TaskPreset
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_cross_view import CrossViewConfig
from .control_cross_view import LEAST_HELD_OUT, better_of
from .tokenization_cross_view import CrossViewTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_TASKS = (Classification, Tagging, Parsing, Translation, MultiTask)
_TINY_TASK = {"learning_rate": 3e-2, "adam_beta2": 0.95, "average_decay": 0.5, "min_steps": 20}
_TINY_TASK |= {"supervised_control": True}
# At a higher learning rate the decoder learns to ignore the source before it can use it.
_TINY_TRANSLATOR = _TINY_TASK | {"learning_rate": 3e-3, "decoder_size": 128, "min_steps": 150}
_TINY = Preset(
    {**dict.fromkeys(_TASKS, TaskPreset(_TINY_TASK)), Translation: TaskPreset(_TINY_TRANSLATOR)},
    model={"embedding_size": 12, "max_characters": 10, "character_size": 5, "filters": [[2, 4], [3, 7]]}
    | {"lstm_size": 9, "projection_size": 0, "hidden_size": 16, "head_size": 13, "relation_size": 6}
    | {"labelled_dropout": 0.1, "unlabelled_dropout": 0.05, "cross_view_weight": 0.1, "min_count": 1}
    | {"target_vocab_size": 330, "decoder_size": 24, "decoder_layers": 1, "beams": 2, "teacher_beams": 2},
)

_SMALL_TASK = {"learning_rate": 4e-3, "adam_beta2": 0.99, "warmup_steps": 0.05, "average_decay": 0.99}
_SMALL_TASK |= {"cross_view_delay": 0.25, "sequence_length": 50, "num_train_epochs": 10, "min_steps": 1500}
_SMALL_TASK |= {"supervised_control": True}
_SMALL_TRANSLATOR = _SMALL_TASK | {"labelled_dropout": 0.2, "per_device_train_batch_size": 64, "learning_rate": 3e-3}
# A young teacher's translations ignore their source, and the students share its decoder.
_SMALL_TRANSLATOR |= {"cross_view_delay": 0.5, "cross_view_weight": 0.2}
_LINEAR_START = {"pool_embeddings": True, "linear_probe": True, "freeze_embeddings": True, "vector_epochs": 5}
_LINEAR_START |= {"supervised_control": False}  # Without the vectors it has no chance.
_SMALL_CLASSIFIER = TaskPreset(_SMALL_TASK, linear_start=_LINEAR_START | {"learning_rate": 2e-4, "min_steps": 0})
_SMALL = Preset(
    {
        **dict.fromkeys(_TASKS, TaskPreset(_SMALL_TASK, tagger={"vector_epochs": 15, "confidence_power": 4.0})),
        Classification: _SMALL_CLASSIFIER,
        Translation: TaskPreset(_SMALL_TRANSLATOR),
    },
    model={"embedding_size": 96, "character_size": 24, "filters": [[2, 32], [3, 32], [4, 32]]}
    | {"lstm_size": 128, "projection_size": 0, "hidden_size": 192, "head_size": 96, "relation_size": 32}
    | {"labelled_dropout": 0.35, "word_dropout": 0.05, "max_vocab_size": 30000}
    | {"target_vocab_size": 4000, "decoder_size": 256, "decoder_layers": 1, "beams": 5, "teacher_beams": 2},
)

# The authors' learning rate is 0.5 * min(1, t / 5000) / (1 + 0.005 * sqrt(t)). This schedule has the same peak.
_PAPER_TASK = TaskPreset(
    {"optim": "sgd", "optim_args": "momentum=0.9", "learning_rate": 0.37, "per_device_train_batch_size": 64}
    | {"lr_scheduler_type": "inverse_sqrt", "warmup_steps": 2500, "lr_scheduler_kwargs": {"timescale": 20000}}
    | {"average_decay": 0.998, "sequence_length": 100, "max_steps": 100000},
    tagger={"tagger_crf": False, "tag_constraints": False},
)
_PAPER = Preset(dict.fromkeys(_TASKS, _PAPER_TASK), model={"max_vocab_size": 400000})

_CONTROLS_TIME = 0.3  # Its steps take less than half as long.
_LONG_TEXT = 400  # Characters.
_FOR_RAW_TEXT = {"sequence_length", "unlabeled_batch_size", "cross_view_delay", "cross_view_weight"}
_FOR_RAW_TEXT |= {"unlabelled_dropout", "attention_dropout", "teacher_beams", "supervised_control", "confidence_power"}


@dataclass(frozen=True)
class CrossViewOptions(FineTuningOptions, VectorOptions):
    sequence_length: PositiveInt = 70
    unlabeled_batch_size: PositiveInt | None = None
    cross_view_delay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    supervised_control: bool = False


def _sentences(examples: Iterable[Example], tokenizer: TextTokenizer, longest: int) -> Iterator[list[str]]:
    """Each text's words. A text of more than `longest` is broken at the ends of its sentences."""
    for words in map(Encoder(tokenizer).words, progress(examples, "Reading", "texts")):
        ends = [end for end, word in enumerate(words, 1) if word in {*".!?。！？"}] if len(words) > longest else []
        yield from (words[start:end] for start, end in zip([0, *ends], [*ends, len(words)], strict=True))


class CrossViewStage(CharacterFineTuning):
    """Learns from the labels, and from any raw text through the cross-view loss."""

    options: CrossViewOptions
    reads_raw_text = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._raw = None if request.self_train else request.raw
        self._corpus: Corpus | None = None
        if self._raw is not None:
            self.fills_time, self.vector_stage = True, plan_vector_stage(self, self.options)
            # The steps of the delay take about half as long as those that are timed.
            self.time_share /= 1 - self.options.cross_view_delay / 2

    @property
    def _has_control(self) -> bool:
        request = self.request
        is_wanted = self.options.supervised_control and self._raw is not None and not request.has_first_presets
        return is_wanted and self.builds_model and len(request.held_out) >= LEAST_HELD_OUT

    def run(self, run: Run, start: Start) -> Trained:
        if not self._has_control:
            if self._raw is not None and self.options.supervised_control and not self.request.has_first_presets:
                logger.info(
                    f"To compare the result with the supervised baseline, give {LEAST_HELD_OUT} --validation examples "
                    "or more."
                )
            return super().run(run, start)
        control, apart = (
            CrossViewStage(replace(self.request, raw=None)),
            replace(run, facts=deepcopy(run.facts), results={}),
        )
        control.name, control.time_share = "supervised control", _CONTROLS_TIME
        supervised = control.run(apart, start)
        return better_of(run, super().run(run, start), supervised, apart, self.request.held_out)

    def suits_linear_start(self) -> bool:
        """On long texts the LSTMs get too few steps to find the words that matter."""
        request = self.request
        has_vectors = request.vectors is not None or (
            request.start.is_new and request.raw is not None and not request.self_train
        )
        characters = sum(len(text) for example in request.examples for text in texts_of(example))
        return request.has_few_labels and has_vectors and characters > _LONG_TEXT * len(request.examples)

    @property
    def probes(self) -> bool:
        return (
            self.options.linear_probe and self.config.pool_embeddings and isinstance(self.request.task, Classification)
        )

    def unread(self) -> set[str]:
        unread = super().unread() | (set() if self._raw else _FOR_RAW_TEXT)
        unread |= {"supervised_control"} if self.options.supervised_control and not self._has_control else set()
        return unread | unread_vector_options(self, self.options)

    def _scanned(self, tokenizer: TextTokenizer) -> Corpus | None:
        """The raw sentences, word by word as written."""
        if self._raw is not None and self._corpus is None:
            self._corpus = Corpus.scan(_sentences(self._raw, tokenizer, self.options.sequence_length), tokenizer)
            if not self._corpus.tokens:
                raise InputError(
                    f"{self._raw.name}: there is no unlabelled text. Check the file, and its --text-column."
                )
        return self._corpus

    def keeps_rare_words(self, examples: list[Example]) -> bool:
        return self._raw is None and super().keeps_rare_words(examples)

    def count_spellings(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        corpus = self._scanned(tokenizer)
        return super().count_spellings(tokenizer, examples) + Counter(
            {} if corpus is None else corpus.frequent_words(1)
        )

    def build(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        model, tokenizer = super().build(run, start, examples)
        if self._raw is not None and (corpus := self._scanned(tokenizer)) is not None:
            run.facts.data.append(
                ("cross-view loss", self._raw.name, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens")
            )
            if self.vector_stage and (
                vectors := initial_vectors(self, run, corpus.in_vocabulary(tokenizer), tokenizer)
            ):
                use_vectors(model, tokenizer, vectors)
        return Trained(model, tokenizer)

    def make_trainer(
        self,
        model: PreTrainedModel,
        tokenizer: TokenizersBackend,
        rows: list[Example],
        evaluation_rows: list[Example] | None,
        arguments: TrainingArguments,
    ) -> "Trainer":
        trainer, options = super().make_trainer(model, tokenizer, rows, evaluation_rows, arguments), self.options
        if (corpus := self._scanned(tokenizer)) is not None:
            sentences = SpeltSegments(corpus.in_vocabulary(tokenizer), options.sequence_length, tokenizer)
            self._callback = CrossViewCallback(sentences, options.unlabeled_batch_size, options.sequence_length, 0)
            trainer.remove_callback(LossTermsCallback)  # The other includes it.
            trainer.add_callback(self._callback)
        return trainer

    def schedule(self, trainer: "Trainer", steps: int, is_timed: bool = False) -> list[TrainerCallback]:
        if self._raw is not None:
            self._callback.delay = self.options.cross_view_delay  # Only now, so that the timed steps had both losses.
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
