"""The methods that invented NLP pre-training, for transformers. Importing this registers them with the Auto classes."""

import os
from importlib import import_module
from typing import Any

from .errors import InputError

__version__ = "0.1.0"

# The module of each public name.
_HOMES = {
    "pretrain": ".workflows.pretraining",
    "train": ".workflows.fine_tuning",
    "self_train": ".workflows.fine_tuning",
    "distill": ".workflows.distillation",
    "evaluate": ".workflows.scoring",
    "predict": ".workflows.prediction",
    "review": ".workflows.reviewing",
    "embed": ".workflows.embedding",
    "nearest": ".workflows.queries",
    "analogy": ".workflows.queries",
    "generate": ".workflows.generation",
    "plot": ".workflows.plotting",
    "convert": ".workflows.exchange",
    "export": ".workflows.exchange",
    "push": ".workflows.publishing",
    "compare": ".comparison.command",
    "run": ".workflows.recipes",
    "demo": ".workflows.demonstration",
    "quantize": ".serving.int8",
    "new_model": ".workflows.new_models",
    "make_trainer": ".workflows.trainers",
    "register_method": ".models.registry",
    "Method": ".training.method",
    "DiscriminativeLRCallback": ".callbacks.learning_rates",
    "GradualUnfreezingCallback": ".callbacks.unfreezing",
    "SlantedTriangularLRCallback": ".callbacks.learning_rates",
    "CrossViewCallback": ".callbacks.cross_view",
    "WeightAveragingCallback": ".callbacks.averaging",
    "LossTermsCallback": ".callbacks.loss_terms",
    "layer_groups": ".callbacks.layer_groups",
    "fine_tuning_plan": ".callbacks.plan",
    "Corpus": ".data.corpus",
    "Word2VecTrainer": ".models.word2vec.trainer_word2vec",
    "GloveTrainer": ".models.glove.trainer_glove",
    "WordVectors": ".evaluation.word_vectors",
    "ClassificationMetric": ".evaluation.metrics",
    "TaggingMetric": ".evaluation.metrics",
    "SimilarityMetric": ".evaluation.metrics",
    "ParsingMetric": ".evaluation.metrics",
    "TranslationMetric": ".evaluation.metrics",
}

__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that the package itself loads nothing that only training needs."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module(".models.registry", __name__)
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)


def _register() -> None:
    """Make the models known to the Auto classes, the pipelines and peft, and offer their classes by name."""
    registry = import_module(".models.registry", __name__)
    registry.register_pipelines()
    registry.register_lora_targets()
    globals().update(registry.CLASSES)
    globals()["__all__"] += registry.CLASSES  # So written, the documentation builder passes over it.


# Registering imports torch. Only the command's launcher, `hf_pretrain_cli`, sets this variable, and says why.
if "HF_PRETRAIN_DEFER_REGISTRATION" not in os.environ:
    _register()
