"""Translation."""

from typing import Any, Self

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..data.encoding import Encoded
from ..data.examples import Example, as_text, text_input, texts_of
from ..data.records import Columns, Record
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from .base import Result, Task, metric


def _source(record: Record, columns: Columns) -> Example:
    """What is to be translated."""
    if (name := columns.find("source", record.fields)) is not None and not columns.named["text"][1:]:
        return {"text": as_text(record.fields[name], record)}
    return {"text": texts_of(text_input(record, columns))[0]}


class Translation(Task):
    name = "translation"
    head = "ForConditionalGeneration"
    card = CardKind("translation", "A translator.", '"Your text goes here."')
    pipeline_name = "text-translation"  # transformers refuses to register "translation".
    sample_line = '{"source": "Good morning.", "target": "Guten Morgen."}'
    reset_fields = Task.reset_fields | {"is_encoder_decoder": False}

    @property
    def has_class_logits(self) -> bool:
        return False

    def read(self, record: Record, columns: Columns) -> Example | None:
        text, target = (
            _source(record, columns)["text"],
            as_text(record.fields[columns.require("target", record)], record),
        )
        return {"text": text, "target": target.strip()} if text.strip() and target.strip() else None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls()

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        tokenizer = tokenizer.with_targets((example["target"] for example in examples), config.target_vocab_size)
        config.target_vocab_size = len(tokenizer.targets)
        return tokenizer

    def read_input(self, record: Record, columns: Columns) -> Example:
        return _source(record, columns)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": tokenizer(text_target=example["target"])["input_ids"]}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, model.translate, budget=2048)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return {"translation": tokenizer.decode(output.clamp(min=0), skip_special_tokens=True)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        translations = [result["translation"] for result in results]
        return metric("TranslationMetric", translations, [example["target"] for example in examples])
