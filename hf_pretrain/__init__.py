"""The methods that invented NLP pre-training, for transformers. Importing this registers them with the Auto classes."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import InputError
from .models.table import METHODS as _METHODS

__version__ = "0.1.0"

_HOMES = {
    "pretrain": ".workflows.pretraining",
    "train": ".workflows.fine_tuning",
    "self_train": ".workflows.fine_tuning",
    "evaluate": ".workflows.scoring",
    "predict": ".workflows.prediction",
    "embed": ".workflows.embedding",
    "convert": ".workflows.exchange",
    "export": ".workflows.exchange",
    "push": ".workflows.publishing",
    "compare": ".workflows.comparison.command",
    "run": ".workflows.recipes",
    "demo": ".workflows.demonstration",
    "DiscriminativeLRCallback": ".training.callbacks",
    "GradualUnfreezingCallback": ".training.callbacks",
    "SlantedTriangularLRCallback": ".training.callbacks",
    "CrossViewCallback": ".models.cross_view.callback_cross_view",
    "WeightAveragingCallback": ".training.averaging",
    "LossTermsCallback": ".training.loss_terms",
    "layer_groups": ".training.layer_groups",
    "fine_tuning_plan": ".training.plan",
    "Corpus": ".training.corpus",
    "Word2VecTrainer": ".models.word2vec.trainer_word2vec",
    "WordVectors": ".evaluation.word_vectors",
    "ClassificationMetric": ".evaluation.metrics",
    "TaggingMetric": ".evaluation.metrics",
    "SimilarityMetric": ".evaluation.metrics",
    "ParsingMetric": ".evaluation.metrics",
    "TranslationMetric": ".evaluation.metrics",
} | {name: module for method in _METHODS.values() for name, module in method.public_classes().items()}

__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)


def _is_command_line() -> bool:
    program = sys.argv[0] if sys.argv else ""
    return Path(program).stem == "hf-pretrain" or (program == "-m" and __name__ in sys.orig_argv)


# Registering imports torch, which takes seconds that `--help` should not. Commands register when they load a model.
if not _is_command_line():
    _registration = import_module(".hub.registration", __name__)
    _registration.register()
    _registration.register_pipelines()
