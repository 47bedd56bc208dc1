"""The stage that learns a task from labelled examples."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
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
from ..hub.cards import DataUse
from ..hub.loading import load_config, load_tokenizer, load_weights
from ..linear.crf_settings import CrfSettings
from ..runs.reports import Report
from ..runs.run import Run
from ..tasks.base import Task
from ..tasks.classification import Classification, TextLabels
from ..tasks.lookup import trained_task
from ..tasks.multi_label import MultiLabel
from ..tasks.regression import Regression
from ..tasks.tagging import Tagging
from .building import empty_tokenizer, new_config, use_vectors, with_padding
from .heads.class_weights import ClassWeights, balance_classes, has_one_class_each, output_bias
from .heads.score_units import in_standard_units
from .heads.starts import USUAL_STARTS, HeadFacts, HeadStart, LinearCrfStart, choose_head_start
from .readers import reads
from .request import LabelledData, ModelSource, Outcome, Request, Trained
from .self_training import SelfTraining, SelfTrainingOptions
from .settings import Layers, Values
from .stage import Stage, checking_settings, new_trainer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_FEW_TEXTS = 1000  # With fewer, a word that was seen once is still worth having.
_HEAD_SHAPE = {"classifier_hidden_size", "classifier_norm", "classifier_pooling", "classifier_l2", "label_gain"}


@dataclass(frozen=True)
class FineTuningOptions(SelfTrainingOptions):
    max_length: PositiveInt | None = None
    linear_probe: bool = False
    linear_crf_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    take_first: bool = False
    class_weights: ClassWeights = None


def all_texts(examples: list[Example]) -> Iterator[str]:
    return (text for example in examples for text in texts_of(example))


def labels_report(purpose: str, labelled: LabelledData) -> Report:
    """Return the card's row for the labelled examples."""
    return Report(data=[DataUse(purpose, labelled.name, f"{len(labelled.examples):,} labelled examples")])


def _without_config_fields(layers: Layers, config: PreTrainedConfig) -> Layers:
    trimmed = {}
    for layer, values in layers.items():
        trimmed[layer] = {name: value for name, value in values.items() if not hasattr(config, name)}
    return trimmed


class FineTuning(Stage):
    """This stage gives a model a head for the task, starts that head, and trains both on the labels.

    Attributes:
        reads_raw_text: Whether it learns from raw text alongside the labels, in place of a pre-training stage.
        trains_vectors: Whether it trains word vectors on the raw text that a pre-training stage has already read.
        head_starts: The ways in which its head may start. The first that suits is taken.
        task: The task, with its labels.
        saved_task: The task that the source was trained for, if any.
        head_facts: What is known of the head.
        head_start: How it starts, which follows from that.
    """

    name = "fine-tuning"
    options: FineTuningOptions
    reads_raw_text: ClassVar[bool] = False
    trains_vectors: ClassVar[bool] = False
    head_starts: ClassVar[tuple[type[HeadStart], ...]] = USUAL_STARTS

    def __init__(self, request: Request) -> None:
        self.request = request
        self.task = request.labelled.task
        self.saved_task = None if request.source.is_new else trained_task(request.source.config)
        super().__init__(request, self._layers())
        self.fixed_fields = frozenset(self.task.config_fields()) - {"problem_type"}
        self.head_facts = self.describe_head()
        self.head_start = choose_head_start(self.head_facts, self.head_starts)

    # Planning.

    def _layers(self) -> Layers:
        """Return the preset's layers. The settings are made of them, so this can use only the request."""
        source = self.request.source
        layers = self.request.preset.fine_tuning_layers(
            self.task,
            is_new=source.is_new,
            is_large=source.is_large,
            has_few_labels=self.request.labelled.has_few_labels,
            has_vectors=source.vectors is not None,
            starts_linear=self._uses_linear_start_layer(),
        )
        if self.saved_task is not None and self.saved_task.name == self.task.name:
            # A model that already has this head keeps its shape.
            return _without_config_fields(layers, source.config)
        return layers

    def _uses_linear_start_layer(self) -> bool:
        """Return whether the preset's `linear_start` layer applies.

        A head that the user has shaped, or that was saved in another shape, is trained as it is.
        """
        given = self.request.overrides.main
        if not self.request.preset.for_task(self.task).linear_start:
            return False
        if given.keys() & _HEAD_SHAPE or given.get("linear_probe") is False:
            return False
        if isinstance(self.saved_task, TextLabels) and not self.has_linear_start(self.request.source.config):
            return False
        return self.suits_linear_start()

    def suits_linear_start(self) -> bool:
        """Return whether the labels and the source are those that the preset's `linear_start` layer is meant for."""
        source = self.request.source
        return self.request.labelled.has_few_labels and not source.is_from_scratch and not source.is_large

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        """Return whether a saved classifier has the shape that the `linear_start` layer gives."""
        return config.pool_embeddings

    def fits_saved_head(self) -> bool:
        """Return whether the source has a head for this task and these labels."""
        return self.saved_task is not None and self.task.fits_head_of(self.saved_task)

    def describe_head(self) -> HeadFacts:
        """Return the facts by which the head's start is chosen."""
        has_new_head = self.builds_model() and not self.fits_saved_head()
        new_crf = None
        if has_new_head and isinstance(self.task, Tagging) and getattr(self.config, "tagger_crf", False):
            new_crf = CrfSettings(miss_cost=self.config.tagger_miss_cost)
        return HeadFacts(
            task=self.task,
            config=self.config,
            settings=self.settings,
            seed=self.request.setup.seed,
            is_new=has_new_head,
            has_trained_encoder=not self.request.source.is_from_scratch,
            linear_probe=self.options.linear_probe,
            new_crf=new_crf,
            is_linear_tagger=self._is_linear_tagger(),
        )

    def _is_linear_tagger(self) -> bool:
        tagger_class = self.method.models.get(Tagging.head)
        if tagger_class is None or not issubclass(tagger_class, TokenClassification):
            return False
        return not getattr(self.config, "tagger_hidden_size", 0)

    def title(self) -> str:
        if self.self_trains():
            return f"self-training ({self.method.name})"
        return super().title()

    def choices(self) -> dict[str, str]:
        return {"the head starts from": self.head_start.name}

    def default_arguments(self) -> Values:
        return super().default_arguments() | {"train_sampling_strategy": "group_by_length"}

    # The parts that this stage may have. `Stage.unread` calls each method that has `@reads`.

    def field_readers(self) -> list[type]:
        return [type(task) for task in self.task.single_tasks()]

    def adds_words(self) -> bool:
        return self.builds_tokenizer()

    def can_smooth_labels(self) -> bool:
        return self.task.has_class_logits

    @reads("min_count")
    def obeys_min_count(self) -> bool:
        if self.options.min_count == 1 or self.self_trains():  # Pseudo-labelled texts may make the examples many.
            return True
        return not self.keeps_rare_words(self.request.labelled.examples)

    @reads("take_first")
    def samples_examples(self) -> bool:
        labelled = self.request.labelled
        return len(labelled.examples) != len(labelled.pool)

    @reads("self_training_share", "self_training_rounds", "self_training_threshold")
    def self_trains(self) -> bool:
        return self.request.self_train

    @reads("class_weights")
    def weighs_classes(self) -> bool:
        return self.options.class_weights is not None and has_one_class_each(self.task) and self.builds_model()

    @reads(switch="linear_probe")
    def probes(self) -> bool:
        return self.head_start.is_linear_probe

    @reads("classifier_hidden_dropout")
    def has_hidden_layer(self) -> bool:
        return bool(getattr(self.config, "classifier_hidden_size", 0))

    @reads("classifier_threshold", "classifier_min_labels")
    def gives_several_labels(self) -> bool:
        return isinstance(self.task, MultiLabel)

    @reads("tagger_miss_cost")
    def has_crf(self) -> bool:
        return self.head_facts.new_crf is not None or getattr(self.config, "tagger_crf", False)

    @reads(switch="linear_crf_share")
    def mixes_linear_crf(self) -> bool:
        """Return whether a linear CRF on the sparse features alone joins the head after training."""
        if self.head_facts.new_crf is None or isinstance(self.head_start, LinearCrfStart):
            return False
        return self.options.linear_crf_share > 0

    # Training.

    def run(self, run: Run, source: ModelSource) -> Outcome:
        labelled = self.request.labelled
        if self.self_trains():
            outcome = SelfTraining(self.request, self.options).run(partial(self.train, run, source))
        else:
            outcome = self.train(run, source, labelled.examples, self.name, self.time_share)
        return outcome.after(labels_report(self.name, labelled))

    def train(self, run: Run, source: ModelSource, examples: list[Example], name: str, time_share: float) -> Outcome:
        """Build a model from `source` and train it on `examples`. `name` is for its checkpoints and its report."""
        set_seed(self.request.setup.seed)
        model, tokenizer = self.build(run, source, examples)
        if self.weighs_classes():
            output_bias(model)  # A head that has none is refused before it is trained.
        report = self.before_training(run, model, tokenizer)

        # A head that was kept has its own order of labels.
        task = trained_task(model.config) or self.task
        rows = task.rows(model, tokenizer, examples)
        evaluation_rows = self._evaluation_rows(task, model, tokenizer)
        with ExitStack() as stack:
            if isinstance(task, Regression):
                keeps_head = not self.head_facts.is_new
                stack.enter_context(in_standard_units(model, rows, evaluation_rows, keeps_head))
            arguments = self.arguments(run.folder.stage(name))
            trainer = self.make_trainer(model, tokenizer, rows, evaluation_rows, arguments)
            report += self.fit(run, name, trainer, time_share)

        crf_settings = self.head_facts.new_crf
        if crf_settings is not None and self.mixes_linear_crf():
            from .heads.crf import add_linear_crf  # numba is slow to import.

            add_linear_crf(model, rows, crf_settings, self.options.linear_crf_share)
        if self.weighs_classes():
            balance_classes(model, examples)
        return Outcome(Trained(model, tokenizer), report)

    def before_training(self, run: Run, model: PreTrainedModel, tokenizer: TokenizersBackend) -> Report:
        """Do any other work on the model that has just been built, and return its report."""
        return Report()

    def _evaluation_rows(
        self, task: Task, model: PreTrainedModel, tokenizer: TokenizersBackend
    ) -> list[Example] | None:
        held_out = self.request.labelled.held_out
        if not held_out or self.settings.arguments.get("eval_strategy", "no") == "no":
            return None
        if len(task.single_tasks()) > 1:
            raise InputError("Several tasks have no single loss to evaluate. Leave out eval_strategy.")
        return task.rows(model, tokenizer, held_out)

    def make_trainer(
        self,
        model: PreTrainedModel,
        tokenizer: TokenizersBackend,
        rows: list[Example],
        evaluation_rows: list[Example] | None,
        arguments: TrainingArguments,
    ) -> "Trainer":
        """Start the model's head, and return a `Trainer` for the tokenized `rows`."""
        if type(self.task) is Classification and isinstance(model.config, EncoderConfig):
            # transformers would take a teacher's probabilities for several labels.
            model.config.problem_type = "single_label_classification"
        model.to(arguments.device)
        self.start_head(model, tokenizer, rows)
        collator = PaddingCollator(tokenizer.pad_token_id)
        callbacks = [LossTermsCallback()]
        with checking_settings():
            return new_trainer(model, arguments, collator, rows, evaluation_rows, tokenizer, callbacks=callbacks)

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        self.head_start.fit(model, tokenizer, rows)

    # Building the model and its tokenizer.

    def build(self, run: Run, source: ModelSource, examples: list[Example]) -> Trained:
        """Return a model from `source` with a head for the task."""
        if source.is_new:
            return self._finished(self._build_new(run, source, examples), source)
        return self.build_saved(source, examples)

    def build_saved(self, source: ModelSource, examples: list[Example]) -> Trained:
        """Return what `build` does for a saved model, which needs no run."""
        return self._finished(self._load(source, examples), source)

    def _finished(self, trained: Trained, source: ModelSource) -> Trained:
        model, tokenizer = trained
        model.config.architectures = [type(model).__name__]
        if source.vectors is not None:
            use_vectors(model, tokenizer, source.vectors)
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def _build_new(self, run: Run, source: ModelSource, examples: list[Example]) -> Trained:
        tokenizer, _ = empty_tokenizer(self, run, all_texts(examples))
        tokenizer = self.with_task_words(tokenizer, examples, source.vectors)
        config = new_config(self, tokenizer, source.vectors)
        config.update(self.task.config_fields())
        prepared = self.task.prepare(tokenizer, config, examples)
        return Trained(self.method.models[self.task.head](config), prepared)

    def _load(self, source: ModelSource, examples: list[Example]) -> Trained:
        config = self.settings.apply_to(load_config(source.name))
        tokenizer = self.saved_tokenizer(source, config, examples)
        config.pad_token_id = tokenizer.pad_token_id
        if self.fits_saved_head():
            return Trained(load_weights(source.name, config, self.task.head, new_head=True), tokenizer)

        reset_fields = Task.reset_fields if self.saved_task is None else self.saved_task.reset_fields
        config.update({name: value for name, value in reset_fields.items() if hasattr(config, name)})
        config.update(self.task.config_fields())
        tokenizer = self.task.prepare(tokenizer, config, examples)
        loaded = load_weights(source.name, config, self.task.head, new_head=True)
        if self.saved_task is None:
            return Trained(loaded, tokenizer)

        # Wherever their shapes agree, `loaded` has the old head's weights.
        logger.warning(f"{source.name} was trained for other labels, so its head is newly initialised.")
        model = type(loaded)(config)
        model.base_model.load_state_dict(loaded.base_model.state_dict())
        return Trained(model, tokenizer)

    def saved_tokenizer(
        self, source: ModelSource, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        """Return the source's tokenizer, made ready for the task. `config` may be changed to agree with it."""
        return with_padding(load_tokenizer(source.name, source.config))

    def finish_tokenizer(self, tokenizer: TokenizersBackend, config: PreTrainedConfig) -> TokenizersBackend:
        """Return the tokenizer as it is saved, with which a pipeline reads text as `predict` does."""
        tokenizer = self.task_tokenizer(tokenizer)
        if isinstance(tokenizer, TextTokenizer):
            tokenizer.set_special_tokens_as_text(True)
            tokenizer.set_word_rule(self._word_rule(config))
        # A pipeline knows only the tokenizer's limit.
        limits = (tokenizer.model_max_length, self.options.max_length, getattr(config, "max_position_embeddings", None))
        tokenizer.model_max_length = min(limit for limit in limits if limit and limit > 0)
        return tokenizer

    def _word_rule(self, config: PreTrainedConfig) -> str | None:
        """Return how a tagger's tokenizer finds the words of a text."""
        if not (isinstance(self.task, Tagging) and config.tags_words):
            return None
        return "spans" if config.tag_from_spans else "tokenizer"

    def task_tokenizer(self, tokenizer: TokenizersBackend) -> TokenizersBackend:
        return tokenizer.for_task(self.task.name)

    def count_words(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        return Counter(Corpus.scan(all_texts(examples), tokenizer).frequent_words(1))

    def keeps_rare_words(self, examples: list[Example]) -> bool:
        """Return whether every word joins the vocabulary, whatever `min_count` is."""
        return len(examples) < _FEW_TEXTS

    def with_task_words(
        self, tokenizer: TextTokenizer, examples: list[Example], vectors: WordVectors | None
    ) -> TextTokenizer:
        """Return the tokenizer with the words of `examples`, and then those of `vectors`."""
        min_count = 1 if self.keeps_rare_words(examples) else self.options.min_count
        counts = self.count_words(tokenizer, examples)
        kept = {word: count for word, count in counts.most_common() if count >= min_count}
        if vectors is not None:
            for word in vectors.words:
                kept.setdefault(word, 1)
        return tokenizer.with_counts(kept, self.options.max_vocab_size)


class CharacterFineTuning(FineTuning):
    """This stage is for a `SpellingTokenizer`, to which each given word is one token that must not be split again."""

    def count_spellings(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        """Return the count of each word as it is written."""
        encoder = Encoder(tokenizer)
        return Counter(word for example in examples for word in encoder.words(example))

    def count_words(self, tokenizer: TextTokenizer, examples: list[Example]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for word, count in self.count_spellings(tokenizer, examples).items():
            counts[tokenizer.table_key(word)] += count
        return counts
