"""Cross-View Training's presets. `workflows.settings` explains the layers."""

from typing import Any

_TASKS = ("classification", "tagging", "parsing", "translation", "multi-task")
_TINY_TASK = {"learning_rate": 3e-2, "adam_beta2": 0.95, "average_decay": 0.5, "min_steps": 20}
_SMALL_TASK = {
    "learning_rate": 4e-3,
    "adam_beta2": 0.99,
    "warmup_steps": 0.05,
    "average_decay": 0.99,
    "cross_view_delay": 0.25,
    "sequence_length": 50,
    "num_train_epochs": 10,
    "min_steps": 1500,
}
# The authors' rate is 0.5 * min(1, t / 5000) / (1 + 0.005 * sqrt(t)). Trainer's nearest schedule has the same peak.
_PAPER_TASK = {
    "optim": "sgd",
    "optim_args": "momentum=0.9",
    "learning_rate": 0.37,
    "lr_scheduler_type": "inverse_sqrt",
    "warmup_steps": 2500,
    "lr_scheduler_kwargs": {"timescale": 20000},
    "per_device_train_batch_size": 64,
    "average_decay": 0.998,
    "sequence_length": 100,
    "max_steps": 100000,
}

SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "tiny": dict.fromkeys(_TASKS, _TINY_TASK)
    | {
        "model": {
            "embedding_size": 12,
            "max_characters": 10,
            "character_size": 5,
            "filters": [[2, 4], [3, 7]],
            "lstm_size": 9,
            "projection_size": 0,
            "hidden_size": 16,
            "head_size": 13,
            "relation_size": 6,
            "labelled_dropout": 0.1,
            "unlabelled_dropout": 0.05,
            "target_vocab_size": 330,
            "cross_view_weight": 0.1,
            "decoder_size": 24,
            "decoder_layers": 1,
            "beams": 2,
            "teacher_beams": 2,
            "min_count": 1,
        },
        # At a higher rate the decoder learns to ignore the source before it can use it.
        "translation": _TINY_TASK | {"learning_rate": 3e-3, "decoder_size": 128, "min_steps": 150},
    },
    "small": dict.fromkeys(_TASKS, _SMALL_TASK)
    | {
        "model": {
            "embedding_size": 96,
            "character_size": 24,
            "filters": [[2, 32], [3, 32], [4, 32]],
            "lstm_size": 128,
            "projection_size": 0,
            "hidden_size": 192,
            "head_size": 96,
            "relation_size": 32,
            "labelled_dropout": 0.35,
            "word_dropout": 0.05,
            "target_vocab_size": 4000,
            "decoder_size": 256,
            "decoder_layers": 1,
            "beams": 5,
            "teacher_beams": 2,
            "max_vocab_size": 30000,
        },
        # A young teacher's translations ignore their source, and the students share its decoder.
        "translation": _SMALL_TASK
        | {"labelled_dropout": 0.2, "per_device_train_batch_size": 64, "learning_rate": 3e-3}
        | {"cross_view_delay": 0.5, "cross_view_weight": 0.2},
    },
    "paper": dict.fromkeys(_TASKS, _PAPER_TASK) | {"model": {"max_vocab_size": 400000}},
}
