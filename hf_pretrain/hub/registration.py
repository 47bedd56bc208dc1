"""Makes the Auto classes know a method's classes."""

from collections.abc import Mapping

import transformers
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..base.bundling import AUTO_CLASSES

ModelClasses = Mapping[str, type[PreTrainedModel]]  # by the suffix of their names
METHOD_NAMES: set[str] = set()
_CLASSES: dict[str, ModelClasses] = {}  # by model type


def register_classes(config: type[PreTrainedConfig], tokenizer: type[TokenizersBackend], models: ModelClasses) -> None:
    """Register a method's config, tokenizer and models with transformers' Auto classes."""
    _CLASSES[config.model_type] = models
    transformers.AutoConfig.register(config.model_type, config, exist_ok=True)
    transformers.AutoTokenizer.register(config, tokenizer, exist_ok=True)
    for suffix in models.keys() & AUTO_CLASSES.keys():
        getattr(transformers, AUTO_CLASSES[suffix]).register(config, models[suffix], exist_ok=True)


def model_classes(config: PreTrainedConfig) -> ModelClasses:
    """Return the config's model classes. A model from elsewhere gets the Auto classes that the commands can use."""
    registered = _CLASSES.get(config.model_type)
    if registered:
        return registered
    heads = AUTO_CLASSES.keys() - {"ForConditionalGeneration"}
    return {head: getattr(transformers, AUTO_CLASSES[head]) for head in heads}
