"""GloVe's presets and pre-training stage."""

import math
from typing import TYPE_CHECKING

from transformers import PreTrainedModel, TrainingArguments

from ...base.tokenization_base import TextTokenizer
from ...data.corpus import Corpus
from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.method import Method
from ...training.pretraining import Pretraining
from ...training.settings import Preset, Size, Values
from ...training.word_vectors import CLASSIFIER, TAGGER, TINY_TASKS, VectorFineTuning, VectorPretraining
from .configuration_glove import GloveConfig
from .tokenization_glove import GloveTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

_PRETRAINING: Values = {"per_device_train_batch_size": 8192, "learning_rate": 0.05, "lr_scheduler_type": "constant"}
_PRESETS: dict[Size, Preset] = {
    "tiny": Preset(
        TINY_TASKS,
        model={"hidden_size": 12, "min_count": 1, "window": 5, "x_max": 10, "tagger_hidden_size": 10},
        pretraining=_PRETRAINING | {"per_device_train_batch_size": 64, "num_train_epochs": 10},
    ),
    # On a small text, few pairs would reach the paper's x_max.
    "small": Preset(
        {
            Classification: CLASSIFIER._replace(pretraining={"window": 30}),
            Tagging: TAGGER._replace(pretraining={"window": 3}, before_linear_start={"small_text": True}),
        },
        model={"hidden_size": 100, "window": 10, "x_max": 10},
        pretraining=_PRETRAINING | {"num_train_epochs": 15},
    ),
    "paper": Preset(
        {Classification: CLASSIFIER._replace(before_linear_start={}), Tagging: TAGGER},
        model={"hidden_size": 300, "window": 10},
        pretraining=_PRETRAINING | {"num_train_epochs": 100, "max_vocab_size": 400_000},
    ),
}


class GlovePretraining(VectorPretraining):
    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        from .trainer_glove import GloveTrainer  # Only this stage waits for numba.

        self.fit_epochs_to(corpus, arguments)
        return GloveTrainer(model, arguments, corpus, threads=self.options.threads, processing_class=tokenizer)


GLOVE = Method(
    "glove",
    "Pennington et al. 2014, https://aclanthology.org/D14-1162",
    GloveConfig,
    GloveTokenizer,
    _PRESETS,
    GlovePretraining,
    VectorFineTuning,
    field_readers={Pretraining: ("window", "x_max", "alpha"), Classification: ("ngram_count",)},
    characters_per_second=math.inf,
    most_epochs=50,
    title="GloVe",
    lora_targets=("embeddings",),
    trainer_arguments={"learning_rate": 1e-4, "num_train_epochs": 10, "per_device_train_batch_size": 16},
)
METHODS = [GLOVE]
