"""The method of every checkpoint that no other method claims."""

from transformers import PreTrainedConfig, TokenizersBackend

from ...data.examples import Example
from ...tasks.classification import Classification
from ...tasks.multiple_choice import MultipleChoice
from ...tasks.similarity import Similarity
from ...tasks.tagging import Tagging
from ...training.fine_tuning import FineTuning
from ...training.method import Method
from ...training.request import Start
from ...training.settings import SIZES, Preset, TaskPreset

_TASK = {"learning_rate": 5e-5, "warmup_steps": 0.1, "weight_decay": 0.01, "num_train_epochs": 3, "min_steps": 60}
_PRESET = Preset(dict.fromkeys((Classification, Similarity, MultipleChoice, Tagging), TaskPreset(_TASK)))


class PretrainedFineTuning(FineTuning):
    def saved_tokenizer(self, start: Start, config: PreTrainedConfig, examples: list[Example]) -> TokenizersBackend:
        tokenizer = super().saved_tokenizer(start, config, examples)
        is_unspaced = getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False
        if self.request.task.by_word and is_unspaced:
            # Byte-level vocabularies spell a word with the space before it.
            return type(tokenizer).from_pretrained(start.name, add_prefix_space=True, pad_token=tokenizer.pad_token)
        return tokenizer

    def task_tokenizer(self, tokenizer: TokenizersBackend) -> TokenizersBackend:
        return tokenizer


class PretrainedMethod(Method):
    models = {}  # They depend on the checkpoint.


PRETRAINED = PretrainedMethod(
    "pretrained",
    "",
    PreTrainedConfig,
    TokenizersBackend,
    dict.fromkeys(SIZES, _PRESET),
    fine_tuning=PretrainedFineTuning,
)
