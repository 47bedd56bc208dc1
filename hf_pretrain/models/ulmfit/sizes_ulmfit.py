"""ULMFiT's presets. `workflows.settings` explains the layers."""

from typing import Any

_TECHNIQUES = {"discriminative_factor": 2.6, "slanted_triangular": True, "gradual_unfreezing": True}
_NO_TECHNIQUES = {"discriminative_factor": 1.0, "gradual_unfreezing": False}
_PAPER_ADAM = {"adam_beta1": 0.7, "adam_beta2": 0.99}

_SMALL: dict[str, dict[str, Any]] = {
    "model": {
        "hidden_size": 128,
        "lstm_size": 256,
        "num_hidden_layers": 2,
        "softmax_samples": 512,
        "activation_penalty": 0.0,
        "temporal_penalty": 0.0,
        "max_vocab_size": 30000,
    },
    # A few minutes of training underfit, so dropout only slows it.
    "pretrain": {
        "vector_epochs": 5,
        "dropout_multiplier": 0.1,
        "sequence_length": 35,
        "per_device_train_batch_size": 64,
        "learning_rate": 6e-3,
        "adam_beta2": 0.99,
        "slanted_triangular": True,
        "cut_fraction": 0.05,
        "num_train_epochs": 1,
        "min_steps": 300,
    },
    "adapt": {"learning_rate": 3e-3, "dropout_multiplier": 0.3, "max_vocab_size": 30000, "min_steps": 50},
    "classification": _TECHNIQUES
    | {
        "classifier_pooling": "max",
        "classifier_hidden_size": 0,
        "classifier_dropout": 0.2,
        "dropout_multiplier": 0.7,
        "learning_rate": 1e-2,
        "adam_beta2": 0.99,
        "num_train_epochs": 5,
        "discriminative_factor": 1.4,
        "epochs_per_stage": 0.25,
    },
    # Too few to teach the LSTM much, so the head also sees the word vectors, and starts at its optimum.
    "classification with few labels": {
        "pool_all_layers": True,
        "distinct_words": True,
        "classifier_pooling": "mean",
        "classifier_norm": "standardize",
        "classifier_dropout": 0.0,
        "linear_probe": True,
        "dropout_multiplier": 0.4,
        "learning_rate": 5e-4,
        "num_train_epochs": 2,
        "discriminative_factor": 2.6,
    },
    "classification from scratch": _NO_TECHNIQUES | {"learning_rate": 1e-2, "min_steps": 100},
    "tagging": {
        "pool_all_layers": True,
        "dropout_multiplier": 0.4,
        "learning_rate": 5e-3,
        "slanted_triangular": True,
        "num_train_epochs": 6,
        "min_steps": 400,
    },
}

SIZES = {
    "tiny": {
        "model": {
            "hidden_size": 12,
            "lstm_size": 14,
            "num_hidden_layers": 2,
            "softmax_samples": 16,
            "classifier_hidden_size": 9,
            "tagger_hidden_size": 10,
            "dropout_multiplier": 0.2,
            "min_count": 1,
        },
        "pretrain": {
            "sequence_length": 10,
            "per_device_train_batch_size": 4,
            "learning_rate": 2e-2,
            "num_train_epochs": 1,
        },
        "classification": _TECHNIQUES | {"learning_rate": 5e-2, "epochs_per_stage": 0.25, "min_steps": 20},
        "classification from scratch": _NO_TECHNIQUES,
        "tagging": {"learning_rate": 5e-2, "min_steps": 20},
    },
    "small": _SMALL,
    "paper": {
        "model": {"max_vocab_size": 60000},
        "pretrain": _PAPER_ADAM
        | {
            "sequence_length": 70,
            "per_device_train_batch_size": 64,
            "learning_rate": 4e-3,
            "max_grad_norm": 0.3,
            "weight_decay": 1e-7,
            "slanted_triangular": True,
            "num_train_epochs": 15,
        },
        "adapt": {"discriminative_factor": 2.6, "max_vocab_size": 60000},
        "classification": _PAPER_ADAM
        | _TECHNIQUES
        | {
            "per_device_train_batch_size": 64,
            "learning_rate": 1e-2,
            "max_grad_norm": 25.0,
            "weight_decay": 1e-6,
            "num_train_epochs": 50,
        },
        "classification from scratch": _NO_TECHNIQUES,
        "tagging": _SMALL["tagging"],
    },
}
