"""GPT-1's presets. `workflows.settings` explains the layers."""

from typing import Any

_TASKS = ("classification", "similarity", "multiple-choice", "tagging")
_TINY_TASK = {
    "residual_dropout": 0.0,
    "lm_loss_weight": 0.1,
    "learning_rate": 1e-2,
    "min_steps": 20,
    "tagger_hidden_size": 9,
}
_PAPER_TASK = {"learning_rate": 6.25e-5, "warmup_steps": 0.002, "num_train_epochs": 3, "weight_decay": 0.01}
_SMALL_TASK = {
    "softmax_samples": 1024,
    "residual_dropout": 0.1,
    "embedding_dropout": 0.1,
    "learning_rate": 5e-4,
    "warmup_steps": 0.1,
    "weight_decay": 0.01,
    "num_train_epochs": 3,
    "min_steps": 60,
}
# Converted weights need a lower rate. GPT-2's last states have a few huge features, which dropout turns into noise.
_LARGE_TASK = {"learning_rate": 1e-4, "per_device_train_batch_size": 16, "classifier_dropout": 0.0}

SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "tiny": dict.fromkeys(_TASKS, _TINY_TASK)
    | {
        "model": {
            "hidden_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "max_position_embeddings": 128,
            "initializer_range": 0.15,
            "min_count": 1,
        },
        "pretrain": {
            "sequence_length": 24,
            "per_device_train_batch_size": 4,
            "learning_rate": 1e-2,
            "warmup_steps": 0.1,
            "num_train_epochs": 3,
        },
    },
    "small": dict.fromkeys(_TASKS, _SMALL_TASK)
    | dict.fromkeys((f"{task} from a large model" for task in _TASKS), _LARGE_TASK)
    | {
        "model": {
            "hidden_size": 192,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "max_position_embeddings": 256,
            "softmax_samples": 1024,
            "unigram_start": True,
            "attention_dropout": 0.0,
            "max_vocab_size": 8192,
            "min_count": 1,
        },
        # A few minutes of training underfit, so dropout only slows it.
        "pretrain": {
            "residual_dropout": 0.0,
            "embedding_dropout": 0.0,
            "sequence_length": 256,
            "per_device_train_batch_size": 8,
            "learning_rate": 2e-3,
            "adam_beta2": 0.99,
            "lr_scheduler_type": "cosine",
            "warmup_steps": 0.1,
            "weight_decay": 0.01,
            "num_train_epochs": 1,
            "min_steps": 300,
        },
        # The tagger's new BiLSTM needs a high rate, at which the decoder would make all its states alike.
        "tagging": _SMALL_TASK
        | {"pool_all_layers": True, "learning_rate": 3e-3, "discriminative_factor": 2.6, "min_steps": 400},
        "tagging from a large model": _LARGE_TASK | {"pool_all_layers": False, "discriminative_factor": 1.0},
        "adapt": {"learning_rate": 3e-4, "min_steps": 50},
        "adapt from a large model": {"learning_rate": 5e-5, "softmax_samples": 4096, "residual_dropout": 0.1},
    },
    "paper": dict.fromkeys(_TASKS, _PAPER_TASK)
    | {
        "model": {"max_vocab_size": 40478, "min_count": 1},
        "pretrain": {
            "sequence_length": 512,
            "per_device_train_batch_size": 64,
            "learning_rate": 2.5e-4,
            "lr_scheduler_type": "cosine",
            "warmup_steps": 2000,
            "weight_decay": 0.01,
            "num_train_epochs": 100,
        },
    },
}
