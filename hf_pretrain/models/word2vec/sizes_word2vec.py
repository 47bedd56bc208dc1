"""Word2vec's presets. `workflows.settings` explains the layers."""

from typing import Any

_COMMON: dict[str, dict[str, Any]] = {
    "pretrain": {"per_device_train_batch_size": 32},
    "classification": {"linear_probe": True, "learning_rate": 1e-3, "num_train_epochs": 2},
    "classification from scratch": {"learning_rate": 1e-2, "num_train_epochs": 3, "min_steps": 200},
    "tagging": {"learning_rate": 5e-3, "num_train_epochs": 6, "min_steps": 400},
}

SIZES = {
    "tiny": _COMMON
    | {
        "model": {
            "architecture": "skip-gram",
            "hidden_size": 12,
            "min_count": 1,
            "subsample": 0.0,
            "tagger_hidden_size": 10,
        },
        "classification from scratch": {"learning_rate": 5e-2, "min_steps": 20},
        "tagging": {"learning_rate": 5e-2, "min_steps": 20},
    },
    # A wide window favours topic and sentiment, which a classifier needs; a narrow one, syntax.
    "small": _COMMON
    | {
        "model": {"architecture": "skip-gram", "window": 10, "subsample": 1e-4},
        "pretrain": _COMMON["pretrain"] | {"num_train_epochs": 10},
        "pretrain for classification": {"window": 30},
        "pretrain for tagging": {"window": 2},
    },
    "paper": _COMMON
    | {
        "model": {
            "architecture": "skip-gram",
            "hidden_size": 300,
            "negatives": 15,
            "share_negatives": False,
            "subsample": 1e-5,
            "subsample_formula": "paper",
        },
        "pretrain": _COMMON["pretrain"] | {"num_train_epochs": 5, "phrases": [200, 100]},
    },
}
