"""The method of every checkpoint that no other method claims, and `bert`, which starts such a one from scratch."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import NonNegativeFloat
from transformers import BertConfig, PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...data.examples import Example, texts_of
from ...hub.loading import opening
from ...linear.crf_settings import CrfSettings
from ...runs.run import Run
from ...tasks.classification import Classification
from ...tasks.multiple_choice import MultipleChoice
from ...tasks.regression import Regression
from ...tasks.similarity import Similarity
from ...tasks.tagging import Tagging
from ...training.fine_tuning import FineTuning, FineTuningOptions
from ...training.method import Method
from ...training.request import Start, Trained
from ...training.settings import SIZES, Preset, TaskPreset, Values
from .configuration_pretrained import PretrainedTaggerConfig
from .pooling_pretrained import (
    add_pooling_layer,
    can_pool,
    freeze_pooling,
    has_pooling_layer,
    head_features,
    set_pooling,
    start_at_class_means,
    start_at_ridge_fit,
)
from .pretraining_pretrained import HubPretraining, new_bert
from .tagger_pretrained import with_crf_head

_MOST_FOR_CENTRE, _MOST_FOR_MEANS = 128, 3000
_TASK = TaskPreset(
    {"learning_rate": 5e-5, "warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 3, "min_steps": 60},
    from_scratch={"learning_rate": 5e-4, "min_steps": 200},
)
ENCODER_TUNING: Values = {"learning_rate": 1e-4, "per_device_train_batch_size": 16, "freeze_embeddings": True}
TAGGER_TUNING: Values = {"learning_rate": 2e-4, "per_device_train_batch_size": 8}
# The stock class loads without this package, so the CRF has to be asked for.
_TAGGER: Values = {"tagger_crf": False, "linear_probe": True, "linear_crf_share": 0.0}
_TAGGER |= TAGGER_TUNING | {"min_steps": 150}
_PRETRAINING = {"warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 1, "per_device_train_batch_size": 16}
_PRESET = Preset(
    {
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
    # A stock config has no such fields.
    tagger_crf: bool = False
    tagger_miss_cost: NonNegativeFloat = 0.0
    tag_constraints: bool = False


class PretrainedFineTuning(FineTuning):
    options: PretrainedOptions
    probes = False
    has_linear_tagger = True

    def suits_linear_start(self) -> bool:
        config = self.request.start.config
        return config is not None and can_pool(config) and self.request.overrides.main.get("mean_pooling", True)

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return has_pooling_layer(config)

    @property
    def pools(self) -> bool:
        is_classifier = isinstance(self.request.task, Classification)
        return self.options.mean_pooling and is_classifier and self.builds_model and can_pool(self.config)

    @property
    def _is_stock_tagger(self) -> bool:
        is_stock = not isinstance(self.config, PretrainedTaggerConfig)
        return isinstance(self.request.task, Tagging) and self.builds_model and is_stock

    @property
    def _adds_crf(self) -> bool:
        return self.options.tagger_crf and self._is_stock_tagger

    @property
    def has_crf(self) -> bool:
        return self._adds_crf or super().has_crf

    @property
    def has_new_crf(self) -> bool:
        return self._adds_crf or super().has_new_crf

    @property
    def crf_settings(self) -> CrfSettings:
        miss_cost = self.options.tagger_miss_cost if self._adds_crf else self.config.tagger_miss_cost
        return CrfSettings(miss_cost=miss_cost, vector_norm=6.0)

    @property
    def _probes_tokens(self) -> bool:
        return self.options.linear_probe and self._is_stock_tagger and not (self._adds_crf or self.request.start.is_new)

    def unread(self) -> set[str]:
        unread = super().unread() - ({"linear_probe"} if self._probes_tokens else set())
        unread |= {"mean_pooling"} if self.options.mean_pooling and not self.pools else set()
        return unread | (set() if self._is_stock_tagger else {"tagger_crf", "tag_constraints"})

    def build(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        trained = self._new(examples) if start.is_new else self._saved(run, start, examples)
        if not self._adds_crf:
            return trained
        model, tokenizer = with_crf_head(*trained, self.options.tagger_miss_cost)
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def _tag_fields(self) -> Values:
        is_constrained = self.options.tag_constraints or self.options.tagger_crf
        return {"tag_constraints": is_constrained} if self._is_stock_tagger else {}

    def _new(self, examples: list[Example]) -> Trained:
        texts, task = (text for example in examples for text in texts_of(example)), self.request.task
        task = task.completed() if isinstance(task, Tagging) and any(self._tag_fields().values()) else task
        model, tokenizer = new_bert(self, texts, task.head, task.config_fields() | self._tag_fields())
        model.config.architectures = [type(model).__name__]
        return Trained(model, self.finish_tokenizer(tokenizer, model.config))

    def _saved(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        model, tokenizer = super().build(run, start, examples)
        if self.pools and not has_pooling_layer(model.config):
            model, self.keeps_head = add_pooling_layer(model), False
        return Trained(model, tokenizer)

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from ...training.linear_start import stratified_rows
        from .probe_pretrained import fit_token_head

        if self.fits_linear_crf or self._probes_tokens:
            model.to(self.arguments(Path()).device)
        super().start_head(model, tokenizer, rows)
        if self._probes_tokens and not self.keeps_head:
            fit_token_head(model, rows)
        if self.pools and not self.keeps_head:
            rows, targets = stratified_rows(rows, model.config.num_labels, _MOST_FOR_MEANS)
            model.to(self.arguments(Path()).device)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=self.settings.arguments.get("bf16", False)):
                set_pooling(model, rows[:_MOST_FOR_CENTRE])
                features = head_features(model, rows)
            if isinstance(self.request.task, Regression):
                start_at_ridge_fit(model, features, torch.from_numpy(targets))
            else:
                start_at_class_means(model, features, torch.from_numpy(targets))
        if has_pooling_layer(model.config) and isinstance(self.request.task, Classification) and self.builds_model:
            freeze_pooling(model)

    def saved_tokenizer(self, start: Start, config: PreTrainedConfig, examples: list[Example]) -> TokenizersBackend:
        if has_pooling_layer(config) and not isinstance(self.request.task, Classification):
            config.num_hidden_layers, config.mean_pooling_layer = config.num_hidden_layers - 1, False
        config.update(self._tag_fields())
        tokenizer = super().saved_tokenizer(start, config, examples)
        is_unspaced = getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False
        if self.request.task.by_word and is_unspaced:
            # Byte-level vocabularies spell a word with the space before it.
            with opening(start.name) as options:
                return type(tokenizer).from_pretrained(
                    start.name, add_prefix_space=True, pad_token=tokenizer.pad_token, **options
                )
        return tokenizer

    def task_tokenizer(self, tokenizer: TokenizersBackend) -> TokenizersBackend:
        return tokenizer


class PretrainedMethod(Method):
    models = {}  # They depend on the checkpoint.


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
    model = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": max(width // 64, 2)}
    model |= {"intermediate_size": 4 * width, "max_position_embeddings": positions, "max_vocab_size": words}
    return _PRESET._replace(model=model, pretraining=_PRESET.pretraining | pretraining)


BERT = replace(
    PRETRAINED,
    name="bert",
    config_class=BertConfig,
    presets={
        "tiny": _bert(16, 1, 32, 1000, learning_rate=1e-2, min_steps=100),
        "small": _bert(128, 2, 132, 8000, per_device_train_batch_size=32),
        "paper": _bert(
            768,
            12,
            512,
            27000,
            learning_rate=1e-4,
            per_device_train_batch_size=256,
            max_steps=1_000_000,
            warmup_steps=10_000,
        ),
    },
)
