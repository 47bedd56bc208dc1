"""Dependency parsing."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ..base.losses import IGNORED
from ..data.encoding import Encoded, Encoder
from ..data.examples import Example
from ..data.labelled import word_columns
from ..data.records import Columns, Record
from ..errors import InputError
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from ..layers.trees import MAX_WORDS
from .base import Result, Task, metric, require_two

logger = logging.getLogger(__name__)


class Parsing(Task):
    """The first label is the root's."""

    name = "parsing"
    head = "ForDependencyParsing"
    card = CardKind("dependency-parsing", "A dependency parser.", '"Your text goes here."', tag="token-classification")
    pipeline_name = "dependency-parsing"
    by_word = True
    sample_line = '{"tokens": ["It", "works"], "heads": [2, 0], "relations": ["nsubj", "root"]}'

    @property
    def has_class_logits(self) -> bool:
        return False

    def read(self, record: Record, columns: Columns) -> Example | None:
        if (lists := word_columns(record, columns, "heads", "relations")) is None:
            return None
        tokens, heads, relations = lists
        for number, head in enumerate(heads, 1):
            if not head.isdecimal() or int(head) > len(tokens) or int(head) == number:
                raise InputError(
                    f"{record.where}: word {number} has the head {head!r}. "
                    "Give another word's number, or 0 for the root."
                )
        return {"tokens": tokens, "heads": list(map(int, heads)), "relations": relations}

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        arcs = [arc for example in examples for arc in zip(example["heads"], example["relations"], strict=True)]
        roots = Counter(relation for head, relation in arcs if head == 0)
        if not roots:
            raise InputError("No word has the head 0. Number the words from 1, and give each sentence's root 0.")
        root = roots.most_common(1)[0][0]
        if odd := sum((head == 0) != (relation == root) for head, relation in arcs):
            logger.warning(
                f"The relation {root!r} is only for the word whose head is 0. "
                f"{odd:,} word(s) break this rule, and their relations are left out of training."
            )
        return type(self)(require_two([root, *sorted({relation for head, relation in arcs if head} - {root})]))

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        encoded, limit = encoder.sentences(examples), min(MAX_WORDS, encoder.max_length or MAX_WORDS)
        if long := next((one.words for one in encoded if len(one.words) > limit), None):
            raise InputError(
                f"The sentence that starts {' '.join(long[:8])!r} has {len(long):,} words, and the parser's limit is "
                f"{limit:,}. Put each sentence on a line of its own."
            )
        return encoded

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        arcs = zip(example["heads"], map(self.ids.get, example["relations"]), strict=True)
        return {
            "labels": [
                IGNORED if index is None or (head == 0) != (index == 0) else head * len(self.labels) + index
                for head, index in arcs
            ]
        }

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        def arcs(**batch: Tensor) -> Tensor:
            output = model(**batch)
            return torch.stack([output.heads, output.relations], 2)

        return run_model(model, encoded, arcs)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        heads, relations = output[: len(encoded.words)].T.tolist()
        return {"heads": heads, "relations": [self.labels[index] for index in relations]}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {"head": list(map(str, result["heads"])), "deprel": result["relations"]}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(relation for example in examples for relation in example["relations"])
        trees = ([{key: row[key] for key in ("heads", "relations")} for row in rows] for rows in (results, examples))
        return metric("ParsingMetric", *trees)
