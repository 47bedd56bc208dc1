"""Makes the Auto classes know every method in the table."""

import transformers

from ..base.bundling import AUTO_CLASSES
from ..base.modeling_base import EncoderPreTrainedModel
from ..models.table import METHODS, PIPELINE_NAMES, TASK_HEADS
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


def register_pipelines() -> None:
    """Apart from `register`, since the commands have no use for pipelines and they are slow to import."""
    from transformers.pipelines import PIPELINE_REGISTRY

    for method in METHODS.values():
        for task in filter(PIPELINE_NAMES.__contains__, method.tasks):
            model = method.model_class(TASK_HEADS[task])
            pipeline = getattr(method.module("pipelines"), model.pipeline_class)
            PIPELINE_REGISTRY.register_pipeline(PIPELINE_NAMES[task], pipeline, pt_model=model, type="text")
