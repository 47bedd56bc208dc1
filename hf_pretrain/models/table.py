"""The method table. Registration, the commands, the shared tests and the docs' support matrix all read it.

It imports no model until asked, so that `--help` stays quick.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

TASK_HEADS = {
    "classification": "ForSequenceClassification",
    "similarity": "ForSequenceClassification",
    "multiple-choice": "ForMultipleChoice",
    "tagging": "ForTokenClassification",
    "parsing": "ForDependencyParsing",
    "translation": "ForConditionalGeneration",
    "multi-task": "ForMultiTask",
}
# What `train` offers for a model from elsewhere, such as BERT.
COMMON_TASKS = ("classification", "similarity", "multiple-choice", "tagging")
# For the tasks that transformers has no pipeline for. It refuses to register the name "translation".
PIPELINE_NAMES = {"parsing": "dependency-parsing", "translation": "text-translation", "multi-task": "multi-task"}
SIZES = ("tiny", "small", "paper")


@dataclass(frozen=True)
class Method:
    """
    Args:
        name: What users type.
        package: The folder with `configuration_`, `modeling_`, `tokenization_` and `sizes_` files.
        prefix: Of its class names.
        pretraining_head: The suffix of the class that `pretrain` trains. A method with none learns from raw text
            and labels together, through `CrossViewCallback`.
        objective: How raw text reaches that class; a key of `workflows.objectives.OBJECTIVES`.
        converts: Whether the folder has a `convert_` file too, for other tools' files.
        reads_characters: The encoder has no word table, so a task model makes its own from the task's words.
    """

    name: str
    package: str
    prefix: str
    pretraining_head: str | None
    objective: str | None
    paper: str
    tasks: tuple[str, ...] = ("classification", "tagging")
    converts: bool = False
    reads_characters: bool = False

    def _module_name(self, kind: str) -> str:
        return f"{self.package}.{kind}_{self.package.rpartition('.')[2]}"

    def module(self, kind: str) -> ModuleType:
        return import_module(self._module_name(kind))

    def public_classes(self) -> dict[str, str]:
        """Each class's name and module."""
        heads = ["Model", self.pretraining_head, *(TASK_HEADS[task] for task in self.tasks)]
        kinds = {"Config": "configuration", "Tokenizer": "tokenization"} | dict.fromkeys(
            filter(None, heads), "modeling"
        )
        return {self.prefix + suffix: self._module_name(kind) for suffix, kind in kinds.items()}

    @property
    def config_class(self) -> Any:
        return getattr(self.module("configuration"), f"{self.prefix}Config")

    @property
    def tokenizer_class(self) -> Any:
        return getattr(self.module("tokenization"), f"{self.prefix}Tokenizer")

    def model_class(self, suffix: str | None) -> Any:
        """The class with this suffix, or None."""
        return getattr(self.module("modeling"), f"{self.prefix}{suffix}", None)


_MODELS = "hf_pretrain.models"
_DAI_LE = "Dai & Le 2015, https://arxiv.org/abs/1511.01432"
METHODS = {
    method.name: method
    for method in (
        Method(
            "word2vec",
            f"{_MODELS}.word2vec",
            "Word2Vec",
            "ForPreTraining",
            "windows",
            "Mikolov et al. 2013, https://arxiv.org/abs/1310.4546",
            converts=True,
        ),
        Method("lm-lstm", f"{_MODELS}.sequence_lstm", "SequenceLstm", "ForCausalLM", "stream", _DAI_LE),
        Method("sa-lstm", f"{_MODELS}.sequence_lstm", "SequenceLstm", "ForPreTraining", "segments", _DAI_LE),
        Method(
            "elmo",
            f"{_MODELS}.elmo",
            "Elmo",
            "ForPreTraining",
            "sentences",
            "Peters et al. 2018, https://arxiv.org/abs/1802.05365",
            converts=True,
            reads_characters=True,
        ),
        Method(
            "ulmfit",
            f"{_MODELS}.ulmfit",
            "Ulmfit",
            "ForCausalLM",
            "stream",
            "Howard & Ruder 2018, https://arxiv.org/abs/1801.06146",
            converts=True,
        ),
        Method(
            "gpt",
            f"{_MODELS}.gpt1",
            "Gpt1",
            "ForCausalLM",
            "packed",
            "Radford et al. 2018, Improving Language Understanding by Generative Pre-Training",
            tasks=COMMON_TASKS,
            converts=True,
        ),
        Method(
            "cvt",
            f"{_MODELS}.cross_view",
            "CrossView",
            None,
            None,
            "Clark et al. 2018, https://arxiv.org/abs/1809.08370",
            tasks=("classification", "tagging", "parsing", "translation", "multi-task"),
        ),
    )
}


def method_of(config: Any) -> Method | None:
    """The method behind a config; None for a model from elsewhere."""
    family = [method for method in METHODS.values() if method.config_class.model_type == config.model_type]
    # Methods that share a model type are told apart by the head that they pre-train.
    same_head = [
        method for method in family if f"{method.prefix}{method.pretraining_head}" in (config.architectures or [])
    ]
    recorded = [method for method in family if method.name == getattr(config, "method", None)]
    return next(iter(same_head + recorded + family), None)
