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

_TOKENS_AT_ONCE = 2048


def _source_text(record: Record, columns: Columns) -> str:
    """Return the text that is to be translated."""
    source_column = columns.find("source", record.fields)
    joins_text_columns = len(columns.named["text"]) > 1
    if source_column is None or joins_text_columns:
        return texts_of(text_input(record, columns))[0]
    return as_text(record.fields[source_column], record)


class Translation(Task):
    """The task of writing a target text for each source text."""

    name = "translation"
    head = "ForConditionalGeneration"
    card = CardKind("translation", "A translator.", '"Your text goes here."')
    pipeline_name = "text-translation"  # transformers refuses to register "translation".
    sample_line = '{"source": "Good morning.", "target": "Guten Morgen."}'
    reset_fields = Task.reset_fields | {"is_encoder_decoder": False}

    @property
    def has_class_logits(self) -> bool:
        return False

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls()

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        """Return the tokenizer with a vocabulary of the targets, and put that vocabulary's size in `config`."""
        targets = (example["target"] for example in examples)
        tokenizer = tokenizer.with_targets(targets, config.target_vocab_size)
        config.target_vocab_size = len(tokenizer.targets)
        return tokenizer

    def read(self, record: Record, columns: Columns) -> Example | None:
        text = _source_text(record, columns)
        target_column = columns.require("target", record)
        target = as_text(record.fields[target_column], record).strip()
        if not text.strip() or not target:
            return None
        return {"text": text, "target": target}

    def read_input(self, record: Record, columns: Columns) -> Example:
        return {"text": _source_text(record, columns)}

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": tokenizer(text_target=example["target"])["input_ids"]}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, model.translate, budget=_TOKENS_AT_ONCE)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return {"translation": tokenizer.decode(output.clamp(min=0), skip_special_tokens=True)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        translations = [result["translation"] for result in results]
        references = [example["target"] for example in examples]
        return metric("TranslationMetric", translations, references)
