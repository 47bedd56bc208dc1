"""Makes the Auto classes know every method in the table."""

import transformers

from ..models.bundling import AUTO_CLASSES
from ..models.modeling_base import EncoderPreTrainedModel
from ..models.table import METHODS
from .cards import write_default_card


def register() -> None:
    for method in METHODS.values():
        config = method.config_class
        transformers.AutoConfig.register(config.model_type, config, exist_ok=True)
        transformers.AutoTokenizer.register(config, method.tokenizer_class, exist_ok=True)
        for suffix, auto_class in AUTO_CLASSES.items():
            if (model := method.model_class(suffix)) is not None:
                getattr(transformers, auto_class).register(config, model, exist_ok=True)
    EncoderPreTrainedModel.card_writer = write_default_card
