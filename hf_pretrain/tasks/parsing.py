"""Dependency parsing."""

import logging
from collections import Counter
from collections.abc import Mapping
from functools import partial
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

_ROOT_HEAD = 0  # Words are numbered from 1.
_ROOT_RELATION_ID = 0
_WORDS_SHOWN = 8


class Parsing(Task):
    """The task of giving each word a head and a relation to it. The first label is the root's relation."""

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
        word_lists = word_columns(record, columns, "heads", "relations")
        if word_lists is None:
            return None
        tokens, heads, relations = word_lists
        for number, head in enumerate(heads, 1):
            if not head.isdecimal() or int(head) > len(tokens) or int(head) == number:
                raise InputError(
                    f"{record.where}: word {number} has the head {head!r}. "
                    "Give another word's number, or 0 for the root."
                )
        return {"tokens": tokens, "heads": [int(head) for head in heads], "relations": relations}

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        root_relations: Counter[str] = Counter()
        other_relations: Counter[str] = Counter()
        for example in examples:
            for head, relation in zip(example["heads"], example["relations"], strict=True):
                if head == _ROOT_HEAD:
                    root_relations[relation] += 1
                else:
                    other_relations[relation] += 1
        if not root_relations:
            raise InputError("No word has the head 0. Number the words from 1, and give each sentence's root 0.")

        root, n_usual_roots = root_relations.most_common(1)[0]
        n_misplaced = root_relations.total() - n_usual_roots + other_relations[root]
        if n_misplaced:
            logger.warning(
                f"The relation {root!r} is only for the word whose head is 0. "
                f"{n_misplaced:,} word(s) break this rule, and their relations are left out of training."
            )
        labels = [root, *sorted(other_relations.keys() - {root})]
        return type(self)(require_two(labels))

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        sentences = encoder.sentences(examples)
        limit = min(MAX_WORDS, encoder.max_length or MAX_WORDS)
        for sentence in sentences:
            if len(sentence.words) > limit:
                opening = " ".join(sentence.words[:_WORDS_SHOWN])
                raise InputError(
                    f"The sentence that starts {opening!r} has {len(sentence.words):,} words, and the parser's limit "
                    f"is {limit:,}. Put each sentence on a line of its own."
                )
        return sentences

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        """Return one label for each word, which holds both its head and its relation."""
        labels = []
        for head, relation in zip(example["heads"], example["relations"], strict=True):
            relation_id = self.ids.get(relation)
            is_root = head == _ROOT_HEAD
            has_root_relation = relation_id == _ROOT_RELATION_ID
            if relation_id is None or is_root != has_root_relation:
                labels.append(IGNORED)
            else:
                labels.append(head * len(self.labels) + relation_id)
        return {"labels": labels}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, partial(_arcs, model))

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        heads, relation_ids = output[: len(encoded.words)].T.tolist()
        return {"heads": heads, "relations": [self.labels[index] for index in relation_ids]}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {"head": [str(head) for head in result["heads"]], "deprel": result["relations"]}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(relation for example in examples for relation in example["relations"])
        return metric("ParsingMetric", _trees(results), _trees(examples))


def _trees(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return results or examples in the form that the metric takes."""
    return [{"heads": row["heads"], "relations": row["relations"]} for row in rows]


def _arcs(model: PreTrainedModel, /, **batch: Tensor) -> Tensor:
    """Return (batch, words, 2): each word's head and relation."""
    output = model(**batch)
    return torch.stack([output.heads, output.relations], 2)
