"""Multiple choice."""

import logging
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..data.encoding import Encoded, Encoder
from ..data.examples import Example, as_text, read_inputs
from ..data.labelled import as_label
from ..data.records import Columns, Record
from ..data.sources import Source, describe
from ..errors import InputError
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from .base import Result, Task, metric

logger = logging.getLogger(__name__)


_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|answer)[ _]?(\d+|[a-z])")
_USAGE = """from transformers import AutoModelForMultipleChoice, AutoTokenizer

$model_id
tokenizer = AutoTokenizer.from_pretrained(model_id$trust)
model = AutoModelForMultipleChoice.from_pretrained(model_id$trust)
batch = tokenizer(["Your question?"] * 2, ["One.", "Another."], padding=True, truncation=True, return_tensors="pt")
print(model(**{name: values[None] for name, values in batch.items()}).logits.softmax(-1))"""


def _question(record: Record, columns: Columns) -> Example:
    """`text`, which is the context followed by any question, and `choices`."""
    fields = record.fields
    if (listed := columns.find("choices", fields)) is not None:
        values = (
            fields[listed]["text"] if isinstance(fields[listed], dict) and "text" in fields[listed] else fields[listed]
        )
    else:
        marks = {name: match[1] for name in fields if (match := _CHOICE_COLUMN.fullmatch(name))}
        values = [fields[name] for name in sorted(marks, key=lambda name: (len(marks[name]), marks[name]))]
    choices = [as_text(value, record) for value in values] if isinstance(values, list) else []
    while choices and not choices[-1].strip():
        choices.pop()
    if len(choices) < 2 and record.is_nested:
        raise record.form_error("this row has no `choices` with at least two texts")
    if len(choices) < 2:
        raise InputError(
            f"{record.where}: a question needs at least two choices. Give a `choices` list, or columns such as "
            "choice1 and choice2."
        )
    names = dict.fromkeys([columns.require("context", record), *(["question"] if "question" in fields else [])])
    return {"text": " ".join(filter(None, (as_text(fields[name], record) for name in names))), "choices": choices}


class MultipleChoice(Task):
    name = "multiple-choice"
    head = "ForMultipleChoice"
    expects = "labels"
    sample_line = '{"question": "Which desk?", "choices": ["repair", "billing"], "answer": "A"}'
    card = CardKind("multiple-choice", "A model that picks one of several choices.", usage=_USAGE)

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls()

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        if len(counts := {len(example["choices"]) for example in examples}) > 1:
            raise InputError(f"The questions have {sorted(counts)} choices. For training, give all the same number.")
        return self

    def read(self, record: Record, columns: Columns) -> Example | None:
        """The answer is a choice's text, its letter or its number; `load` finds whether numbers start at 1."""
        example, label = _question(record, columns), as_label(record.fields[columns.require("answer", record)], record)
        if not label or not example["text"].strip():
            return None
        choices = [choice.strip() for choice in example["choices"]]
        letters = [chr(ord("a") + index) for index in range(len(choices))]
        if label.isdecimal() and int(label) <= len(choices):
            return example | {"label": int(label), "numbered": True}
        if label not in choices and label.lower() not in letters:
            raise InputError(
                f"{record.where}: the answer {label!r} is none of the {len(choices)} choices. "
                "Give its number, its letter or its text."
            )
        index = choices.index(label) if label in choices else letters.index(label.lower())
        return example | {"label": index, "numbered": False}

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        examples = super().load(source, columns, split)
        numbered = [example for example in examples if example.pop("numbered")]
        if any(example["label"] == len(example["choices"]) for example in numbered):
            if any(example["label"] == 0 for example in numbered):
                raise InputError(
                    f"{describe(source)}: some answers count from 0 and some from 1. Use one way throughout."
                )
            logger.info(f"{describe(source)}: the answers count from 1. Results count from 0.")
            for example in numbered:
                example["label"] -= 1
        return examples

    def raw_inputs(self, source: Source, columns: Columns) -> Iterator[Example]:
        return read_inputs(source, columns, split="train")

    def read_input(self, record: Record, columns: Columns) -> Example:
        return _question(record, columns)

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        pairs = [{"text": one["text"], "text_pair": choice} for one in examples for choice in one["choices"]]
        encoded = iter(encoder.texts(pairs))
        groups = (list(islice(encoded, len(example["choices"]))) for example in examples)
        return [Encoded({name: [one.inputs[name] for one in group] for name in group[0].inputs}) for group in groups]

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": example["label"]}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        # Each choice is scored on its own, so questions may have any number.
        counts = [len(one.inputs["input_ids"]) for one in encoded]
        singles = [
            Encoded({name: [values[index]] for name, values in one.inputs.items()})
            for one, count in zip(encoded, counts, strict=True)
            for index in range(count)
        ]
        return list(torch.cat(run_model(model, singles)).split(counts))

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": int(index), "score": round(float(score), 6)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        labels = ([row["label"] for row in rows] for rows in (results, examples))
        return {"accuracy": metric("ClassificationMetric", *labels)["accuracy"]}
