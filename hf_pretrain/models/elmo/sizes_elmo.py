"""ELMo's presets. `workflows.settings` explains the layers."""

from typing import Any

_SCRATCH = {"freeze_bilm": False}
_TASKS: dict[str, dict[str, Any]] = {
    "classification": {"task_hidden_size": 128, "learning_rate": 2e-3, "num_train_epochs": 4, "min_steps": 150},
    "classification from scratch": _SCRATCH,
    "tagging": {"task_hidden_size": 128, "learning_rate": 4e-3, "num_train_epochs": 8, "min_steps": 800},
    "tagging from scratch": _SCRATCH,
}
_TINY_TASK = {"task_hidden_size": 7, "task_dropout": 0.1, "learning_rate": 3e-2, "min_steps": 20}

SIZES = {
    "tiny": _TASKS
    | {
        "model": {
            "hidden_size": 12,
            "lstm_size": 14,
            "max_characters": 12,
            "character_size": 5,
            "filters": [[1, 4], [3, 9]],
            "highways": 1,
            "softmax_samples": 16,
            "warm_start": True,
            "word_embedding_size": 8,
            "min_count": 1,
        },
        "pretrain": {"per_device_train_batch_size": 8, "learning_rate": 2e-2, "num_train_epochs": 1},
        "classification": _TINY_TASK,
        "tagging": _TINY_TASK,
    },
    "small": _TASKS
    | {
        "model": {
            "hidden_size": 192,
            "lstm_size": 256,
            "filters": [[1, 16], [2, 32], [3, 48], [4, 64], [5, 96]],
            "highways": 1,
            "softmax_samples": 512,
            "warm_start": True,
            "max_vocab_size": 20000,
        },
        "pretrain": {
            "lm_dropout": 0.0,
            "sequence_length": 32,
            "per_device_train_batch_size": 64,
            "learning_rate": 4e-3,
            "adam_beta2": 0.99,
            "warmup_steps": 0.05,
            "num_train_epochs": 1,
            "min_steps": 300,
        },
        "adapt": {"learning_rate": 1e-3, "max_vocab_size": 20000, "min_steps": 50},
    },
    # The authors multiply the loss by 20 and clip at 10, which is clipping at 0.5. Adam replaces their AdaGrad.
    "paper": _TASKS
    | {
        "model": {"max_vocab_size": 793471, "warm_start": True},
        "pretrain": {
            "sequence_length": 100,
            "per_device_train_batch_size": 384,
            "learning_rate": 1e-3,
            "max_grad_norm": 0.5,
            "warmup_steps": 0.01,
            "num_train_epochs": 10,
        },
    },
}
