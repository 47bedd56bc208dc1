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
from .base import SCORE_DECIMALS, Result, Task, metric

logger = logging.getLogger(__name__)

_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|answer)[ _]?(?P<mark>\d+|[a-z])")
_USAGE = """from transformers import AutoModelForMultipleChoice, AutoTokenizer

$model_id
tokenizer = AutoTokenizer.from_pretrained(model_id$trust)
model = AutoModelForMultipleChoice.from_pretrained(model_id$trust)
batch = tokenizer(["Your question?"] * 2, ["One.", "Another."], padding=True, truncation=True, return_tensors="pt")
print(model(**{name: values[None] for name, values in batch.items()}).logits.softmax(-1))"""


def _question(record: Record, columns: Columns) -> Example:
    """Return the row's `text`, which is the context followed by any question, and its `choices`."""
    choices = _choices(record, columns)
    text_columns = [columns.require("context", record)]
    if "question" in record.fields and "question" not in text_columns:
        text_columns.append("question")
    texts = [as_text(record.fields[name], record) for name in text_columns]
    return {"text": " ".join(filter(None, texts)), "choices": choices}


def _choices(record: Record, columns: Columns) -> list[str]:
    """Return the row's choices, without any blank ones at the end. There must be at least two."""
    choices = [as_text(cell, record) for cell in _choice_cells(record, columns)]
    while choices and not choices[-1].strip():
        choices.pop()
    if len(choices) >= 2:
        return choices
    if record.is_nested:
        raise record.form_error("this row has no `choices` with at least two texts")
    raise InputError(
        f"{record.where}: a question needs at least two choices. Give a `choices` list, or columns such as "
        "choice1 and choice2."
    )


def _choice_cells(record: Record, columns: Columns) -> list[object]:
    """Return the items of the row's list of choices, or else the cells of columns such as choice1 and choice2."""
    list_column = columns.find("choices", record.fields)
    if list_column is None:
        return [record.fields[name] for name in _choice_columns(record)]
    cell = record.fields[list_column]
    if isinstance(cell, dict):
        cell = cell.get("text")
    if not isinstance(cell, list):
        return []
    return cell


def _choice_columns(record: Record) -> list[str]:
    """Return the columns that each hold one choice, in the order of their numbers or letters."""
    marks = {}
    for name in record.fields:
        match = _CHOICE_COLUMN.fullmatch(name)
        if match:
            marks[name] = match["mark"]
    # The length comes first, so that 10 follows 9.
    return sorted(marks, key=lambda name: (len(marks[name]), marks[name]))


def _index_of_answer(answer: str, choices: list[str], where: str) -> int:
    """Return the index of the choice whose text or letter is `answer`."""
    texts = [choice.strip() for choice in choices]
    if answer in texts:
        return texts.index(answer)
    letters = [chr(ord("a") + index) for index in range(len(choices))]
    if answer.lower() in letters:
        return letters.index(answer.lower())
    raise InputError(
        f"{where}: the answer {answer!r} is none of the {len(choices)} choices. "
        "Give its number, its letter or its text."
    )


class MultipleChoice(Task):
    """The task of picking one of each question's choices."""

    name = "multiple-choice"
    head = "ForMultipleChoice"
    expects = "labels"
    sample_line = '{"question": "Which desk?", "choices": ["repair", "billing"], "answer": "A"}'
    card = CardKind("multiple-choice", "A model that picks one of several choices.", usage=_USAGE)

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls()

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        counts = {len(example["choices"]) for example in examples}
        if len(counts) > 1:
            raise InputError(f"The questions have {sorted(counts)} choices. For training, give all the same number.")
        return self

    def read(self, record: Record, columns: Columns) -> Example | None:
        """Read a question whose answer is a choice's text, letter or number. `load` finds if numbers start at 1."""
        example = _question(record, columns)
        answer_column = columns.require("answer", record)
        answer = as_label(record.fields[answer_column], record)
        if not answer or not example["text"].strip():
            return None
        if answer.isdecimal() and int(answer) <= len(example["choices"]):
            return example | {"label": int(answer), "numbered": True}
        return example | {"label": _index_of_answer(answer, example["choices"], record.where), "numbered": False}

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        examples = super().load(source, columns, split)
        numbered = [example for example in examples if example["numbered"]]
        for example in examples:
            del example["numbered"]

        counts_from_one = any(example["label"] == len(example["choices"]) for example in numbered)
        if not counts_from_one:
            return examples
        if any(example["label"] == 0 for example in numbered):
            raise InputError(f"{describe(source)}: some answers count from 0 and some from 1. Use one way throughout.")
        logger.info(f"{describe(source)}: the answers count from 1. Results count from 0.")
        for example in numbered:
            example["label"] -= 1
        return examples

    def raw_inputs(self, source: Source, columns: Columns) -> Iterator[Example]:
        return read_inputs(source, columns, split="train")

    def read_input(self, record: Record, columns: Columns) -> Example:
        return _question(record, columns)

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        """Return each question's inputs, which have a row for the pair of its text and each choice."""
        pairs = []
        for example in examples:
            pairs += [{"text": example["text"], "text_pair": choice} for choice in example["choices"]]
        encoded_pairs = iter(encoder.texts(pairs))
        questions = []
        for example in examples:
            choices = list(islice(encoded_pairs, len(example["choices"])))
            inputs = {name: [choice.inputs[name] for choice in choices] for name in choices[0].inputs}
            questions.append(Encoded(inputs))
        return questions

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": example["label"]}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        # Each choice is scored on its own, so questions may have any number.
        choice_counts = [len(question.inputs["input_ids"]) for question in encoded]
        single_choices = []
        for question, n_choices in zip(encoded, choice_counts, strict=True):
            for index in range(n_choices):
                single_choices.append(Encoded({name: [rows[index]] for name, rows in question.inputs.items()}))
        logits = torch.cat(run_model(model, single_choices))
        return list(logits.split(choice_counts))

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": int(index), "score": round(float(score), SCORE_DECIMALS)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        predicted = [result["label"] for result in results]
        expected = [example["label"] for example in examples]
        return {"accuracy": metric("ClassificationMetric", predicted, expected)["accuracy"]}
