"""The method of every checkpoint that no other method claims, and `bert`, which starts such a one from scratch."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt
from transformers import BertConfig, PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainerCallback

from ...callbacks.cross_view import TERMS_BY_HEAD, CrossViewCallback
from ...data.examples import Example
from ...errors import InputError
from ...hub.loading import opening
from ...linear.crf_settings import CrfSettings
from ...runs.reports import Report
from ...runs.run import Run
from ...tasks.classification import Classification
from ...tasks.multiple_choice import MultipleChoice
from ...tasks.similarity import Similarity
from ...tasks.tagging import Tagging
from ...training.building import SUBWORDS_TAKE_NO_VECTORS
from ...training.fine_tuning import FineTuning, FineTuningOptions, all_texts
from ...training.heads.starts import HeadFacts, LinearCrfStart
from ...training.method import Method
from ...training.readers import reads
from ...training.request import ModelSource, Request, Trained
from ...training.settings import SIZES, Preset, TaskPreset, Values
from .configuration_pretrained import PretrainedTaggerConfig
from .configuration_sentence import SentenceEncoderConfig
from .cross_view_pretrained import StageCrossView
from .new_bert_pretrained import new_bert
from .pooling_pretrained import add_pooling_layer, can_pool, freeze_pooling, has_pooling_layer
from .pretraining_pretrained import HubPretraining
from .starts_pretrained import ClassMeansStart, PooledRidgeStart, TokenLogisticStart
from .tagger_pretrained import with_crf_head

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_STATE_NORM = 9.0  # The length of a word's state in a linear CRF, beside sparse features of 1 each.
_WIDTH_PER_ATTENTION_HEAD = 64
_TASK = TaskPreset(
    base={"learning_rate": 5e-5, "warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 3, "min_steps": 60},
    from_scratch={"learning_rate": 5e-4, "min_steps": 200},
)
ENCODER_TUNING: Values = {"learning_rate": 1e-4, "per_device_train_batch_size": 16, "freeze_embeddings": True}
TAGGER_TUNING: Values = {"learning_rate": 2e-4, "per_device_train_batch_size": 8}
# The stock class loads without this package, so the CRF has to be asked for.
_TAGGER: Values = {
    "tagger_crf": False,
    "linear_probe": True,
    "linear_crf_share": 0.0,
    **TAGGER_TUNING,
    "min_steps": 150,
}
_PRETRAINING = {"warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 1, "per_device_train_batch_size": 16}
_PRESET = Preset(
    tasks={
        **dict.fromkeys((Similarity, MultipleChoice), _TASK),
        Classification: _TASK._replace(linear_start=ENCODER_TUNING | {"mean_pooling": True}),
        Tagging: _TASK._replace(tagger=_TAGGER, from_large_model={"learning_rate": 5e-5}),
    },
    pretraining=_PRETRAINING | {"learning_rate": 1e-3, "min_steps": 300, "train_sampling_strategy": "group_by_length"},
    continued={"learning_rate": 5e-5, "min_steps": 50},
)


@dataclass(frozen=True)
class PretrainedOptions(FineTuningOptions):
    mean_pooling: bool = False
    cross_view: bool = False
    unlabeled_batch_size: PositiveInt | None = None
    cross_view_delay: Annotated[float, Field(ge=0, lt=1)] = 0.0  # Unless it is given, the callback's default holds.
    # A stock config has no such fields.
    tagger_crf: bool = False
    tagger_miss_cost: NonNegativeFloat = 0.0
    tag_constraints: bool = False


def crf_settings(miss_cost: float) -> CrfSettings:
    """Return the settings of a linear CRF on a stock encoder's states."""
    return CrfSettings(miss_cost=miss_cost, vector_norm=_STATE_NORM)


def _has_pooling(config: PreTrainedConfig) -> bool:
    return has_pooling_layer(config) or isinstance(config, SentenceEncoderConfig)


def _may_pool(config: PreTrainedConfig) -> bool:
    return can_pool(config) or _has_pooling(config)


class PretrainedFineTuning(FineTuning):
    """This stage keeps transformers' own classes, unless a tagger is asked to have a CRF."""

    options: PretrainedOptions
    head_starts = (LinearCrfStart, TokenLogisticStart, PooledRidgeStart, ClassMeansStart)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._cross_view: StageCrossView | None = None
        if not self.options.cross_view or self.is_replaced(CrossViewCallback):
            return
        if request.raw is None:
            raise InputError("cross_view learns from raw text. Give some with --unlabeled, or leave the setting out.")
        if request.self_train:
            raise InputError("cross_view and --self-train are two ways to use the raw text. Give only one of them.")
        if self.task.head not in TERMS_BY_HEAD:
            raise InputError(f"cross_view is for classes, scores and tags, and not for {self.task.name}.")
        delay = self.options.cross_view_delay if "cross_view_delay" in self.settings.given else None
        self._cross_view = StageCrossView(request.raw, self.options.unlabeled_batch_size, delay)

    @reads("unlabeled_batch_size", "cross_view_delay", switch="cross_view")
    def has_cross_view_loss(self) -> bool:
        return self._cross_view is not None

    def title(self) -> str:
        if self.has_cross_view_loss():
            return f"{self.name} with Cross-View Training ({self.method.name})"
        return super().title()

    def prepare(self, trainer: "Trainer") -> int:
        steps = super().prepare(trainer)
        if self._cross_view is not None:
            self._cross_view.join(trainer, steps)
        return steps

    def schedule(self, trainer: "Trainer", steps: int, is_timed: bool = False) -> list[TrainerCallback]:
        if self._cross_view is not None:
            self._cross_view.take_delay()
        return super().schedule(trainer, steps, is_timed)

    def fit(self, run: Run, name: str, trainer: "Trainer", time_share: float) -> Report:
        if self._cross_view is None:
            return super().fit(run, name, trainer, time_share)
        self._cross_view.keep_within(run.budget, time_share)
        return super().fit(run, name, trainer, time_share) + self._cross_view.report()

    def suits_linear_start(self) -> bool:
        source = self.request.source
        is_wanted = self.request.overrides.main.get("mean_pooling", True)
        return is_wanted and not source.is_new and _may_pool(source.config)

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return _has_pooling(config)

    @reads(switch="mean_pooling")
    def pools(self) -> bool:
        is_classifier = isinstance(self.task, Classification)
        return self.options.mean_pooling and is_classifier and self.builds_model() and _may_pool(self.config)

    @reads("tagger_crf", "tag_constraints")
    def builds_stock_tagger(self) -> bool:
        is_stock = not isinstance(self.config, PretrainedTaggerConfig)
        return isinstance(self.task, Tagging) and self.builds_model() and is_stock

    def _adds_crf(self) -> bool:
        return self.options.tagger_crf and self.builds_stock_tagger()

    def describe_head(self) -> HeadFacts:
        head = super().describe_head()
        new_crf = None
        if self._adds_crf():
            new_crf = crf_settings(self.options.tagger_miss_cost)
        elif head.new_crf is not None:
            new_crf = crf_settings(self.config.tagger_miss_cost)
        adds_pooling = self.pools() and not _has_pooling(self.config)
        return replace(
            head,
            is_new=head.is_new or adds_pooling,
            has_trained_encoder=not self.request.source.is_new,
            mean_pooling=self.pools(),
            new_crf=new_crf,
            is_linear_tagger=True,
        )

    def build(self, run: Run, source: ModelSource, examples: list[Example]) -> Trained:
        if source.is_new:
            return self._with_any_crf(self._new_bert(source, examples))
        return super().build(run, source, examples)

    def build_saved(self, source: ModelSource, examples: list[Example]) -> Trained:
        model, tokenizer = super().build_saved(source, examples)
        if self.pools() and not _has_pooling(model.config):
            model = add_pooling_layer(model)
        return self._with_any_crf(Trained(model, tokenizer))

    def _with_any_crf(self, trained: Trained) -> Trained:
        if not self._adds_crf():
            return trained
        model, tokenizer = with_crf_head(*trained, self.options.tagger_miss_cost)
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def _tag_fields(self) -> Values:
        """Return the config fields that a stock tagger gets from the options."""
        if not self.builds_stock_tagger():
            return {}
        return {"tag_constraints": self.options.tag_constraints or self.options.tagger_crf}

    def _new_bert(self, source: ModelSource, examples: list[Example]) -> Trained:
        if source.vectors is not None:
            logger.warning(SUBWORDS_TAKE_NO_VECTORS)
        task = self.task
        tag_fields = self._tag_fields()
        if isinstance(task, Tagging) and tag_fields.get("tag_constraints"):
            task = task.completed()
        model, tokenizer = new_bert(self, all_texts(examples), task.head, task.config_fields() | tag_fields)
        model.config.architectures = [type(model).__name__]
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        super().start_head(model, tokenizer, rows)
        if has_pooling_layer(model.config) and isinstance(self.task, Classification) and self.builds_model():
            freeze_pooling(model)

    def saved_tokenizer(
        self, source: ModelSource, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        if has_pooling_layer(config) and not isinstance(self.task, Classification):
            config.num_hidden_layers -= 1
            config.mean_pooling_layer = False
        config.update(self._tag_fields())
        tokenizer = super().saved_tokenizer(source, config, examples)
        # Byte-level vocabularies spell a word with the space before it, which a word given by itself lacks.
        needs_prefix_space = getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False
        if not (self.task.by_word and needs_prefix_space):
            return tokenizer
        with opening(source.name) as options:
            return type(tokenizer).from_pretrained(
                source.name, add_prefix_space=True, pad_token=tokenizer.pad_token, **options
            )

    def task_tokenizer(self, tokenizer: TokenizersBackend) -> TokenizersBackend:
        return tokenizer


class PretrainedMethod(Method):
    models = {}  # They depend on the checkpoint.

    def learns_jointly(self, request: Request) -> bool:
        return request.overrides.main.get("cross_view", False)


PRETRAINED = PretrainedMethod(
    "pretrained",
    "",
    PreTrainedConfig,
    TokenizersBackend,
    dict.fromkeys(SIZES, _PRESET),
    HubPretraining,
    PretrainedFineTuning,
)


def _bert(width: int, layers: int, positions: int, words: int, **pretraining: float) -> Preset:
    model = {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": max(width // _WIDTH_PER_ATTENTION_HEAD, 2),
        "intermediate_size": 4 * width,
        "max_position_embeddings": positions,
        "max_vocab_size": words,
    }
    return _PRESET._replace(model=model, pretraining=_PRESET.pretraining | pretraining)


BERT = replace(
    PRETRAINED,
    name="bert",
    config_class=BertConfig,
    presets={
        "tiny": _bert(width=16, layers=1, positions=32, words=1000, learning_rate=1e-2, min_steps=100),
        "small": _bert(width=128, layers=2, positions=132, words=8000, per_device_train_batch_size=32),
        "paper": _bert(
            width=768,
            layers=12,
            positions=512,
            words=27000,
            learning_rate=1e-4,
            per_device_train_batch_size=256,
            max_steps=1_000_000,
            warmup_steps=10_000,
        ),
    },
)
