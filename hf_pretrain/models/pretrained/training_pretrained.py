"""The method of every checkpoint that no other method claims, and `bert`, which starts such a one from scratch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers import BertConfig, PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...data.examples import Example, texts_of
from ...tasks.classification import Classification
from ...tasks.multiple_choice import MultipleChoice
from ...tasks.similarity import Similarity
from ...tasks.tagging import Tagging
from ...training.fine_tuning import FineTuning, FineTuningOptions
from ...training.method import Method
from ...training.request import Start, Trained
from ...training.run import Run
from ...training.settings import SIZES, Preset, TaskPreset, Values
from .pooling_pretrained import (
    add_pooling_layer,
    can_pool,
    freeze_pooling,
    has_pooling_layer,
    head_features,
    set_pooling,
    start_at_class_means,
)
from .pretraining_pretrained import HubPretraining, new_bert

if TYPE_CHECKING:
    pass

_MOST_FOR_CENTRE, _MOST_FOR_MEANS = 128, 3000
_TASK = TaskPreset(
    {"learning_rate": 5e-5, "warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 3, "min_steps": 60},
    from_scratch={"learning_rate": 5e-4, "min_steps": 200},
)
ENCODER_TUNING: Values = {"learning_rate": 1e-4, "per_device_train_batch_size": 16, "freeze_embeddings": True}
_PRETRAINING = {"warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 1, "per_device_train_batch_size": 16}
_PRESET = Preset(
    {
        **dict.fromkeys((Classification, Similarity, MultipleChoice, Tagging), _TASK),
        Classification: _TASK._replace(linear_start=ENCODER_TUNING | {"mean_pooling": True}),
    },
    pretraining=_PRETRAINING | {"learning_rate": 1e-3, "min_steps": 300, "train_sampling_strategy": "group_by_length"},
    continued={"learning_rate": 5e-5, "min_steps": 50},
)


@dataclass(frozen=True)
class PretrainedOptions(FineTuningOptions):
    mean_pooling: bool = False


class PretrainedFineTuning(FineTuning):
    options: PretrainedOptions
    probes = False

    def suits_linear_start(self) -> bool:
        config = self.request.start.config
        return config is not None and can_pool(config) and self.request.overrides.main.get("mean_pooling", True)

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return has_pooling_layer(config)

    @property
    def pools(self) -> bool:
        is_classifier = isinstance(self.request.task, Classification)
        return self.options.mean_pooling and is_classifier and self.builds_model and can_pool(self.config)

    def unread(self) -> set[str]:
        return super().unread() | ({"mean_pooling"} if self.options.mean_pooling and not self.pools else set())

    def build(self, run: Run, start: Start, examples: list[Example]) -> Trained:
        if start.is_new:
            texts, task = (text for example in examples for text in texts_of(example)), self.request.task
            model, tokenizer = new_bert(self, texts, task.head, task.config_fields())
            model.config.architectures = [type(model).__name__]
            return Trained(model, self.finish_tokenizer(tokenizer))
        model, tokenizer = super().build(run, start, examples)
        if self.pools and not has_pooling_layer(model.config):
            model, self.keeps_head = add_pooling_layer(model), False
        return Trained(model, tokenizer)

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from ...training.linear_start import stratified_rows

        if self.pools and not self.keeps_head:
            rows, targets = stratified_rows(rows, model.config.num_labels, _MOST_FOR_MEANS)
            model.to(self.arguments(Path()).device)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=self.settings.arguments.get("bf16", False)):
                set_pooling(model, rows[:_MOST_FOR_CENTRE])
                features = head_features(model, rows)
            start_at_class_means(model, features, torch.from_numpy(targets))
        if has_pooling_layer(model.config) and isinstance(self.request.task, Classification) and self.builds_model:
            freeze_pooling(model)

    def saved_tokenizer(self, start: Start, config: PreTrainedConfig, examples: list[Example]) -> TokenizersBackend:
        if has_pooling_layer(config) and not isinstance(self.request.task, Classification):
            config.num_hidden_layers, config.mean_pooling_layer = config.num_hidden_layers - 1, False
        tokenizer = super().saved_tokenizer(start, config, examples)
        is_unspaced = getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False
        if self.request.task.by_word and is_unspaced:
            # Byte-level vocabularies spell a word with the space before it.
            return type(tokenizer).from_pretrained(start.name, add_prefix_space=True, pad_token=tokenizer.pad_token)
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
