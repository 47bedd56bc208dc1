"""The stage that learns a task from labelled examples."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, PositiveInt
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments, set_seed

from ..base.configuration_base import EncoderConfig
from ..base.heads import TokenClassification
from ..base.tokenization_base import TextTokenizer
from ..callbacks.loss_terms import LossTermsCallback
from ..data.corpus import Corpus
from ..data.encoding import Encoder
from ..data.examples import Example, texts_of
from ..data.padding import PaddingCollator
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import load_config, load_tokenizer, load_weights
from ..linear.crf_settings import CrfSettings
from ..runs.run import Run
from ..tasks.base import Task
from ..tasks.classification import Classification, TextLabels
from ..tasks.lookup import trained_task
from ..tasks.regression import Regression
from ..tasks.tagging import Tagging
from .building import empty_tokenizer, new_config, use_vectors, with_padding
from .probe import can_probe, fit_linear_head
from .request import Request, Start, Trained
from .score_units import in_standard_units
from .self_training import self_train
from .settings import TAGGER, Options, Values
from .stage import VOCABULARY_OPTIONS, Stage, checking_settings, new_trainer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

FEW_LABELS = 2000
_HEAD_SHAPE = {"classifier_hidden_size", "classifier_norm", "classifier_pooling", "classifier_l2", "label_gain"}


@dataclass(frozen=True)
class FineTuningOptions(Options):
    max_length: PositiveInt | None = None
    linear_probe: bool = False
    linear_crf_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    take_first: bool = False
    self_training_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    self_training_rounds: PositiveInt | None = 3
    self_training_threshold: float = 0.0


def _texts(examples: list[Example]) -> Iterator[str]:
    return (text for example in examples for text in texts_of(example))


def _suits_logistic_fit(config: EncoderConfig) -> bool:
    return config.classifier_norm == "standardize" and not config.pool_embeddings and not config.is_regression


class FineTuning(Stage):
    name = "fine-tuning"
    options: FineTuningOptions
    reads_raw_text: ClassVar[bool] = False  # Alongside the labels, in place of a pre-training stage.
    trains_vectors: ClassVar[bool] = False  # On the raw text, which a pre-training stage has already read.
    keeps_head = False  # Whether `build` found the start's own head to fit.
    builds_model = True  # False if the user brings the model and its tokenizer.

    def __init__(self, request: Request) -> None:
        start, preset = request.start, request.preset.for_task(request.task)
        self._from_scratch = start.is_new and request.vectors is None
        self.request, old_task = request, start.config and trained_task(start.config)
        given = request.overrides.main
        # A head that the user has shaped, or that was saved in another shape, is trained as it is.
        is_shaped = given.keys() & _HEAD_SHAPE or given.get("linear_probe") is False or request.has_first_presets
        is_shaped = is_shaped or (isinstance(old_task, TextLabels) and not self.has_linear_start(start.config))
        has_tags = any(isinstance(task, Tagging) for task in request.task.single_tasks())
        self.starts_linear = bool(preset.linear_start) and not is_shaped and self.suits_linear_start()
        cases = [
            (request.preset.model, start.is_new),
            (preset.base, True),
            (TAGGER | preset.tagger, has_tags and not request.has_first_presets),
            (preset.few_labels, request.has_few_labels),
            (preset.from_scratch, self._from_scratch),
            (preset.from_large_model, start.is_large),
            (preset.linear_start, self.starts_linear),
        ]
        layers = [layer for layer, holds in cases if holds]
        if old_task and old_task.name == request.task.name:
            # A model that already has this head keeps its shape.
            layers = [{name: layer[name] for name in layer if not hasattr(start.config, name)} for layer in layers]
        super().__init__(request, layers, request.overrides.main)

    def suits_linear_start(self) -> bool:
        """Whether the preset's `linear_start` layer applies."""
        return self.request.has_few_labels and not self._from_scratch and not self.request.start.is_large

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        """Whether a saved classifier has the shape that this layer gives."""
        return config.pool_embeddings

    def default_arguments(self) -> Values:
        return super().default_arguments() | {"train_sampling_strategy": "group_by_length"}

    @property
    def builds_vocabulary(self) -> bool:
        return self.request.start.is_new

    @property
    def probes(self) -> bool:
        task = self.request.task
        return (
            self.options.linear_probe
            and not self._from_scratch
            and (isinstance(task, Classification) or (isinstance(task, TextLabels) and task.ranks_labels))
            and can_probe(self.config, task.head)
        )

    @property
    def has_new_crf(self) -> bool:
        task, old_task = self.request.task, self.request.start.config and trained_task(self.request.start.config)
        is_new = isinstance(task, Tagging) and self.builds_model and not (old_task and task.fits_head_of(old_task))
        return is_new and self.has_crf

    @property
    def has_crf(self) -> bool:
        return getattr(self.config, "tagger_crf", False)

    @property
    def has_linear_tagger(self) -> bool:
        return issubclass(self.method.models[Tagging.head], TokenClassification) and not self.config.tagger_hidden_size

    @property
    def fits_linear_crf(self) -> bool:
        """Whether a linear CRF on the encoder's states and the sparse features starts the tagger's head."""
        return self.options.linear_probe and self.has_new_crf and self.has_linear_tagger

    @property
    def mixes_linear_crf(self) -> bool:
        """Whether one on the sparse features alone joins the head after training."""
        return self.options.linear_crf_share > 0 and self.has_new_crf and not self.fits_linear_crf

    @property
    def crf_settings(self) -> CrfSettings:
        return CrfSettings(miss_cost=self.config.tagger_miss_cost)

    def unread(self) -> set[str]:
        request = self.request
        cases = {
            (*VOCABULARY_OPTIONS,): not (self.builds_vocabulary and self.builds_model),
            ("min_count",): self.keeps_rare_words(request.examples)
            and not request.self_train
            and self.options.min_count > 1,
            ("linear_probe",): self.options.linear_probe and not (self.probes or self.fits_linear_crf),
            ("linear_crf_share",): self.options.linear_crf_share > 0 and not self.mixes_linear_crf,
            ("tagger_miss_cost",): not self.has_crf,
            ("take_first",): len(request.examples) == len(request.pool),
            ("self_training_share", "self_training_rounds", "self_training_threshold"): not request.self_train,
            ("label_smoothing_factor",): not request.task.has_class_logits,
            (*request.task.config_fields().keys() - {"problem_type"},): True,
            (*self.method.unread_fields(map(type, request.task.single_tasks())),): True,
        }
        return super().unread() | {name for names, holds in cases.items() if holds for name in names}

    def run(self, run: Run, start: Start) -> Trained:
        if self.trains_vectors and self.vector_stage is not None:
            vectors = WordVectors(*self.vector_stage.run(run, self.vector_stage.request.start))
            self.request = replace(self.request, vectors=vectors)
        request = self.request
        run.facts.data.append((self.name, request.source, f"{len(request.examples):,} labelled examples"))
        if request.self_train:
            return self_train(self, run, start)
        return self.train(run, start, request.examples, self.name, self.time_share)

    def train(self, run: Run, start: Start, examples: list[Example], name: str, time_share: float) -> Trained:
        set_seed(self.request.seed)
        model, tokenizer = self.build(run, start, examples)
        # A head that was kept has its own order of labels.
        task = trained_task(model.config) or self.request.task
        rows, evaluation_rows = task.rows(model, tokenizer, examples), None
        if self.request.held_out and self.settings.arguments.get("eval_strategy", "no") != "no":
            if len(task.single_tasks()) > 1:
                raise InputError("Several tasks have no single loss to evaluate. Leave out eval_strategy.")
            evaluation_rows = task.rows(model, tokenizer, self.request.held_out)
        with ExitStack() as stack:
            if isinstance(task, Regression):
                stack.enter_context(in_standard_units(model, rows, evaluation_rows, self.keeps_head))
            trainer = self.make_trainer(model, tokenizer, rows, evaluation_rows, self.arguments(run.folder.stage(name)))
            self.fit(run, name, trainer, time_share)
        if self.mixes_linear_crf:
            from .tagger_heads import add_linear_crf  # numba is slow to import.

            add_linear_crf(model, rows, self.crf_settings, self.options.linear_crf_share)
        return Trained(model, tokenizer)

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        if self.fits_linear_crf:
            from .tagger_heads import add_linear_crf  # numba is slow to import.

            add_linear_crf(model, rows, self.crf_settings)
        elif self.probes and _suits_logistic_fit(model.config):
            penalty = fit_linear_head(model, rows, self.request.seed)
            # Fine-tuning keeps the same penalty, so it starts from an optimum.
            model.config.classifier_l2 = self.settings.config.get("classifier_l2", penalty)
        elif self.probes:
            from .linear_start import LinearStart  # scikit-learn is slow to import.

            LinearStart(model, tokenizer, rows).fit(self.request.seed)

    def make_trainer(
        self,
        model: PreTrainedModel,
        tokenizer: TokenizersBackend,
        rows: list[Example],
        evaluation_rows: list[Example] | None,
        arguments: TrainingArguments,
    ) -> "Trainer":
        if type(self.request.task) is Classification and isinstance(model.config, EncoderConfig):
            # transformers would take a teacher's probabilities for several labels.
            model.config.problem_type = "single_label_classification"
        self.start_head(model.to(arguments.device), tokenizer, rows)
        collator = PaddingCollator(tokenizer.pad_token_id)
        with checking_settings():
            return new_trainer(
                model, arguments, collator, rows, evaluation_rows, tokenizer, callbacks=[LossTermsCallback()]
            )

    def build(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        """A model with a head for the task."""
        task = self.request.task
        if start.is_new:
            tokenizer = self.with_task_words(empty_tokenizer(self, run, _texts(examples))[0], examples)
            config = new_config(self, tokenizer)
            config.update(task.config_fields())
            tokenizer = task.prepare(tokenizer, config, examples)
            model = self.method.models[task.head](config)
        else:
            model, tokenizer = self._load(start, examples)
        model.config.architectures = [type(model).__name__]
        if self.request.vectors is not None:
            use_vectors(model, tokenizer, self.request.vectors)
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def _load(self, start: Start, examples: list[Example]) -> Trained:
        task, old_task = self.request.task, trained_task(start.config)
        config = self.settings.apply_to(load_config(start.name))
        tokenizer = self.saved_tokenizer(start, config, examples)
        config.pad_token_id = tokenizer.pad_token_id
        self.keeps_head = keeps_head = old_task is not None and task.fits_head_of(old_task)
        if not keeps_head:
            config.update(
                {name: value for name, value in (old_task or Task).reset_fields.items() if hasattr(config, name)}
            )
            config.update(task.config_fields())
            tokenizer = task.prepare(tokenizer, config, examples)
        model = load_weights(start.name, config, task.head, new_head=True)
        if old_task is not None and not keeps_head:
            logger.warning(f"{start.name} was trained for other labels, so its head is newly initialised.")
            old, model = model, type(model)(config)
            model.base_model.load_state_dict(old.base_model.state_dict())
        return Trained(model, tokenizer)

    def saved_tokenizer(self, start: Start, config: PreTrainedConfig, examples: list[Example]) -> TokenizersBackend:
        """The start's, made ready for the task. `config` is about to be loaded, and may be changed to agree."""
        return with_padding(load_tokenizer(start.name, start.config))

    def finish_tokenizer(self, tokenizer: TokenizersBackend, config: PreTrainedConfig) -> TokenizersBackend:
        tokenizer = self.task_tokenizer(tokenizer)
        if isinstance(tokenizer, TextTokenizer):
            tokenizer.set_special_tokens_as_text(True)  # Its pipeline reads users' text, as `predict` does.
            tags_words = isinstance(self.request.task, Tagging) and config.tags_words
            tokenizer.set_word_rule(("spans" if config.tag_from_spans else "tokenizer") if tags_words else None)
        # A pipeline knows only the tokenizer's limit.
        limits = (tokenizer.model_max_length, self.options.max_length, getattr(config, "max_position_embeddings", None))
        tokenizer.model_max_length = min(limit for limit in limits if limit and limit > 0)
        return tokenizer

    def task_tokenizer(self, tokenizer: TokenizersBackend) -> TokenizersBackend:
        return tokenizer.for_task(self.request.task.name)

    def count_words(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        return Counter(Corpus.scan(_texts(examples), tokenizer).frequent_words(1))

    def keeps_rare_words(self, examples: list[Example]) -> bool:
        """With few texts, a word seen once is still worth having."""
        return len(examples) < 1000

    def with_task_words(self, tokenizer: TextTokenizer, examples: list[Example]) -> TextTokenizer:
        least = 1 if self.keeps_rare_words(examples) else self.options.min_count
        kept = {word: count for word, count in self.count_words(tokenizer, examples).most_common() if count >= least}
        vectors = self.request.vectors
        kept |= {word: 1 for word in (vectors.words if vectors else []) if word not in kept}
        return tokenizer.with_counts(kept, self.options.max_vocab_size)


class CharacterFineTuning(FineTuning):
    """For a `SpellingTokenizer`, to which each given word is one token that must not be split again."""

    def count_spellings(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        return Counter(word for words in map(Encoder(tokenizer).words, examples) for word in words)

    def count_words(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for word, count in self.count_spellings(tokenizer, examples).items():
            counts[tokenizer.table_key(word)] += count
        return counts
