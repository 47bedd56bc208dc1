"""ULMFiT's presets. The default size is `small`, and `training/settings.py` says which layers of a preset apply.

Each `learning_rate` is the peak of the schedule, at the top layer.
"""

from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.language_modeling import StreamPretraining
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining
from ...training.settings import Preset, TaskPreset, Values
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_ulmfit import UlmfitConfig
from .convert_ulmfit import convert, recognizes
from .tokenization_ulmfit import UlmfitTokenizer

_TECHNIQUES: Values = {"discriminative_factor": 2.6, "slanted_triangular": True, "gradual_unfreezing": True}
_NO_TECHNIQUES: Values = {"discriminative_factor": 1.0, "gradual_unfreezing": False}
_PAPER_ADAM: Values = {"adam_beta1": 0.7, "adam_beta2": 0.99, "per_device_train_batch_size": 64}
_TAGGER = TaskPreset(
    base={
        "pool_all_layers": True,
        "dropout_multiplier": 0.4,
        "learning_rate": 5e-3,
        "slanted_triangular": True,
        "num_train_epochs": 6,
        "min_steps": 400,
    }
)

_TINY_TASK: Values = {"learning_rate": 5e-2, "min_steps": 20}
_TINY = Preset(
    tasks={
        Classification: TaskPreset(_TECHNIQUES | _TINY_TASK | {"epochs_per_stage": 0.25}, from_scratch=_NO_TECHNIQUES),
        Tagging: TaskPreset(_TINY_TASK),
    },
    model={
        "hidden_size": 12,
        "lstm_size": 14,
        "num_hidden_layers": 2,
        "softmax_samples": 16,
        "classifier_hidden_size": 9,
        "tagger_hidden_size": 10,
        "dropout_multiplier": 0.2,
        "min_count": 1,
    },
    pretraining={"sequence_length": 10, "per_device_train_batch_size": 4, "learning_rate": 2e-2, "num_train_epochs": 1},
)

_SMALL_CLASSIFIER = TaskPreset(
    base={
        **_TECHNIQUES,
        "classifier_pooling": "max",
        "classifier_hidden_size": 0,
        "classifier_dropout": 0.2,
        "dropout_multiplier": 0.7,
        "learning_rate": 1e-2,
        "adam_beta2": 0.99,
        "num_train_epochs": 5,
        "min_steps": 200,  # For few labels with a head that the user has built, which starts at random.
        "discriminative_factor": 1.4,
        "epochs_per_stage": 0.25,
    },
    # Under 2,000 labels cannot teach the LSTM much, so the head also sees the word vectors, and starts at its optimum.
    few_labels={
        "pool_all_layers": True,
        "distinct_words": True,
        "classifier_pooling": "mean",
        "classifier_norm": "standardize",
        "classifier_dropout": 0.0,
        "linear_probe": True,
        "dropout_multiplier": 0.4,
        "learning_rate": 5e-4,
        "num_train_epochs": 2,
        "min_steps": 0,
        "discriminative_factor": 2.6,
    },
    # This is only for a model that has no pre-training: no --unlabeled, no --vectors and no saved weights.
    from_scratch=_NO_TECHNIQUES | {"learning_rate": 1e-2, "min_steps": 100},
)
_SMALL = Preset(
    tasks={Classification: _SMALL_CLASSIFIER, Tagging: _TAGGER},
    model={
        "hidden_size": 128,
        "lstm_size": 256,
        "num_hidden_layers": 2,
        "softmax_samples": 512,
        "activation_penalty": 0.0,
        "temporal_penalty": 0.0,
        "max_vocab_size": 30000,
    },
    # A few minutes of training underfit, so dropout only slows it.
    pretraining={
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
    continued={"learning_rate": 3e-3, "dropout_multiplier": 0.3, "max_vocab_size": 30000, "min_steps": 50},
)

_PAPER_CLASSIFIER = {"learning_rate": 1e-2, "max_grad_norm": 25.0, "weight_decay": 1e-6, "num_train_epochs": 50}
_PAPER = Preset(
    tasks={
        Classification: TaskPreset(_PAPER_ADAM | _TECHNIQUES | _PAPER_CLASSIFIER, from_scratch=_NO_TECHNIQUES),
        Tagging: _TAGGER,
    },
    model={"max_vocab_size": 60000},
    pretraining={
        **_PAPER_ADAM,
        "sequence_length": 70,
        "learning_rate": 4e-3,
        "max_grad_norm": 0.3,
        "weight_decay": 1e-7,
        "slanted_triangular": True,
        "num_train_epochs": 15,
    },
    continued={"discriminative_factor": 2.6, "max_vocab_size": 60000},
)

ULMFIT = Method(
    "ulmfit",
    "Howard & Ruder 2018, https://arxiv.org/abs/1801.06146",
    UlmfitConfig,
    UlmfitTokenizer,
    {"tiny": _TINY, "small": _SMALL, "paper": _PAPER},
    StreamPretraining,
    field_readers={
        Pretraining: ("*_penalty", "output_dropout", "softmax_samples"),
        Classification: ("*_penalty", "bptt", "max_pooled_tokens"),
    },
    vector_method=WORD2VEC,
    title="ULMFiT",
    lora_targets=("embeddings",),
    converter=Converter(recognizes, convert),
)
METHODS = [ULMFIT]
