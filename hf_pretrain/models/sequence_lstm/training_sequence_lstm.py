"""The presets and stages of LM-LSTM and SA-LSTM."""

from dataclasses import replace

from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.fine_tuning import FineTuning
from ...training.language_modeling import SegmentPretraining, StreamPretraining
from ...training.method import Method
from ...training.pretraining import Pretraining
from ...training.readers import reads
from ...training.settings import POOLED_LINEAR_START, Preset, TaskPreset
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_sequence_lstm import SequenceLstmConfig
from .tokenization_sequence_lstm import SequenceLstmTokenizer

_TINY_TASK = TaskPreset({"learning_rate": 5e-2, "min_steps": 20})
_TAGGER = TaskPreset(
    base={
        "pool_all_layers": True,
        "embedding_dropout": 0.2,
        "learning_rate": 5e-3,
        "num_train_epochs": 6,
        "min_steps": 400,
    }
)
_TINY = Preset(
    tasks={Classification: _TINY_TASK, Tagging: _TINY_TASK},
    model={
        "embedding_size": 12,
        "hidden_size": 14,
        "softmax_samples": 16,
        "embedding_dropout": 0.1,
        "classifier_hidden_dropout": 0.1,
        "tagger_hidden_size": 10,
        "min_count": 1,
    },
    pretraining={"sequence_length": 10, "per_device_train_batch_size": 4, "learning_rate": 2e-2, "num_train_epochs": 1},
)
_SMALL_CLASSIFIER = TaskPreset(
    base={
        "embedding_dropout": 0.3,
        "word_dropout": 0.1,
        "classifier_hidden_dropout": 0.2,
        "learning_rate": 2e-3,
        "warmup_steps": 0.1,
        "num_train_epochs": 4,
        "min_steps": 150,
    },
    linear_start=POOLED_LINEAR_START,
)
_SMALL = Preset(
    tasks={Classification: _SMALL_CLASSIFIER, Tagging: _TAGGER},
    model={"embedding_size": 128, "hidden_size": 256, "softmax_samples": 512, "max_vocab_size": 30000},
    pretraining={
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
    continued={"learning_rate": 3e-3, "max_vocab_size": 30000, "min_steps": 50},
)
# The optimizer is that of the authors' later code, with a linear decay in place of its exponential one.
_PAPER_CLASSIFIER = TaskPreset(
    base={
        "embedding_dropout": 0.8,
        "word_dropout": 0.5,
        "per_device_train_batch_size": 64,
        "learning_rate": 5e-4,
        "max_steps": 15_000,
    }
)
_PAPER = Preset(
    tasks={Classification: _PAPER_CLASSIFIER, Tagging: _TAGGER},
    pretraining={
        "sequence_length": 400,
        "per_device_train_batch_size": 256,
        "learning_rate": 1e-3,
        "max_steps": 100_000,
    },
)


class LstmFineTuning(FineTuning):
    @reads("label_gain")
    def has_own_loss(self) -> bool:
        """Return False if labels are smoothed, for which Trainer makes the loss from the last step's logits alone."""
        smooths_labels = self.can_smooth_labels() and bool(self.settings.arguments.get("label_smoothing_factor"))
        return not smooths_labels


LM_LSTM = Method(
    "lm-lstm",
    "Dai & Le 2015, https://arxiv.org/abs/1511.01432",
    SequenceLstmConfig,
    SequenceLstmTokenizer,
    {"tiny": _TINY, "small": _SMALL, "paper": _PAPER},
    StreamPretraining,
    LstmFineTuning,
    field_readers={
        Pretraining: ("softmax_samples",),
        SegmentPretraining: ("bptt", "segment_length"),
        Classification: ("bptt", "softmax_samples", "label_gain", "autoencoder_weight"),
    },
    vector_method=WORD2VEC,
    title="LM-LSTM",
    lora_targets=("embeddings",),
)
# So small an LSTM can learn to reconstruct only short pieces.
_SMALL_AUTOENCODER = _SMALL._replace(pretraining=_SMALL.pretraining | {"sequence_length": 16})
SA_LSTM = replace(
    LM_LSTM,
    name="sa-lstm",
    title="SA-LSTM",
    presets={**LM_LSTM.presets, "small": _SMALL_AUTOENCODER},
    pretraining=SegmentPretraining,
)
METHODS = [LM_LSTM, SA_LSTM]
