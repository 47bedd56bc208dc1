"""Presets of LM-LSTM and SA-LSTM. `workflows.settings` explains the layers."""

from typing import Any

_SMALL: dict[str, dict[str, Any]] = {
    "model": {"embedding_size": 128, "hidden_size": 256, "softmax_samples": 512, "max_vocab_size": 30000},
    "pretrain": {
        "vector_epochs": 5,
        "embedding_dropout": 0.05,
        "sequence_length": 35,
        "per_device_train_batch_size": 64,
        "learning_rate": 6e-3,
        "adam_beta2": 0.99,
        "warmup_steps": 0.05,
        "num_train_epochs": 1,
        "min_steps": 300,
    },
    # So small an LSTM can learn to reconstruct only short pieces.
    "segments": {"sequence_length": 16},
    "adapt": {"learning_rate": 3e-3, "max_vocab_size": 30000, "min_steps": 50},
    "classification": {
        "embedding_dropout": 0.3,
        "word_dropout": 0.1,
        "classifier_hidden_dropout": 0.2,
        "learning_rate": 2e-3,
        "warmup_steps": 0.1,
        "num_train_epochs": 4,
        "min_steps": 150,
    },
    "tagging": {
        "pool_all_layers": True,
        "embedding_dropout": 0.2,
        "learning_rate": 5e-3,
        "num_train_epochs": 6,
        "min_steps": 400,
    },
}

SIZES = {
    "tiny": {
        "model": {
            "embedding_size": 12,
            "hidden_size": 14,
            "softmax_samples": 16,
            "embedding_dropout": 0.1,
            "classifier_hidden_dropout": 0.1,
            "tagger_hidden_size": 10,
            "min_count": 1,
        },
        "pretrain": {
            "sequence_length": 10,
            "per_device_train_batch_size": 4,
            "learning_rate": 2e-2,
            "num_train_epochs": 1,
        },
        "classification": {"learning_rate": 5e-2, "min_steps": 20},
        "tagging": {"learning_rate": 5e-2, "min_steps": 20},
    },
    "small": _SMALL,
    # The optimiser is that of the authors' later code, with a linear decay in place of its exponential one.
    "paper": {
        "pretrain": {
            "sequence_length": 400,
            "per_device_train_batch_size": 256,
            "learning_rate": 1e-3,
            "max_steps": 100_000,
        },
        "classification": {
            "embedding_dropout": 0.8,
            "word_dropout": 0.5,
            "per_device_train_batch_size": 64,
            "learning_rate": 5e-4,
            "max_steps": 15_000,
        },
        "tagging": _SMALL["tagging"],
    },
}
