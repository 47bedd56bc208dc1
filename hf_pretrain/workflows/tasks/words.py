"""Tasks with a result for every word."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...base.heads import IGNORED
from ...data.conll import CONLLU_FIELDS
from ...data.encoding import Encoded, Encoder
from ...data.examples import Example
from ...data.labelled import sorted_labels
from ...data.records import Columns
from ...data.sources import Source, read_records
from ...data.tag_schemes import detect_scheme, in_scheme
from ...errors import InputError
from ...evaluation.inference import run_model
from ...layers.trees import MAX_WORDS
from .base import Result, Task, metric, require_two

logger = logging.getLogger(__name__)


@dataclass
class Tagging(Task):
    name = "tagging"
    by_word = True
    tag_scheme: str | None = None
    tag_column: str | None = None

    @classmethod
    def of(cls, config: Any) -> Self:
        task = super().of(config)
        task.tag_scheme, task.tag_column = getattr(config, "tag_scheme", None), getattr(config, "tag_column", None)
        return task

    def _learnt(self, example: Example) -> list[str]:
        return in_scheme(example["tags"], self.tag_scheme and "BIO")

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        task = type(self)([], detect_scheme(example["tags"] for example in examples), self.tag_column)
        task.labels = require_two(sorted_labels({tag for example in examples for tag in task._learnt(example)}))
        return task

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"tag_scheme": self.tag_scheme, "tag_column": self.tag_column}

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """CoNLL-U is read from the column that the model learnt, and the first such file sets that."""
        first = None if isinstance(source, Iterator) else next(read_records(source, columns, "tags", split), None)
        if first is not None and first.lines:
            column = columns.chosen("tags") or self.tag_column or "upos"
            column = dict(zip(map(str, range(1, 11)), CONLLU_FIELDS, strict=True)).get(column, column)
            columns, self.tag_column = Columns(columns.text, column), self.tag_column or column
        return super().load(source, columns, split)

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        return {"labels": encoded.aligned_tags(self._learnt(example), self.ids)}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        scores, indices = (part.tolist() for part in output.softmax(-1).max(-1))
        # A word beyond the model's length has no position; the encoder reports it.
        positions = encoded.first_positions()
        tags = in_scheme(["" if place is None else self.labels[indices[place]] for place in positions], self.tag_scheme)
        return {
            "tags": [tag or None for tag in tags],
            "scores": [None if place is None else round(scores[place], 6) for place in positions],
        }

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {self.tag_column or "Tag": [tag or "_" for tag in result["tags"]]}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(tag for example in examples for tag in self._learnt(example))
        references = [in_scheme(example["tags"], self.tag_scheme) for example in examples]
        return metric("TaggingMetric", [[tag or "" for tag in result["tags"]] for result in results], references)


class Parsing(Task):
    """The first label is the root's."""

    name = "parsing"
    by_word = True

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        arcs = [arc for example in examples for arc in zip(example["heads"], example["relations"], strict=True)]
        roots = Counter(relation for head, relation in arcs if head == 0)
        if not roots:
            raise InputError("No word has the head 0. Number the words from 1, and give each sentence's root 0.")
        root = roots.most_common(1)[0][0]
        if odd := sum((head == 0) != (relation == root) for head, relation in arcs):
            logger.warning(
                f"The relation {root!r} belongs to the root alone. {odd:,} word(s) differ and are not learnt."
            )
        return type(self)(require_two([root, *sorted({relation for head, relation in arcs if head} - {root})]))

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        encoded, limit = encoder.sentences(examples), min(MAX_WORDS, encoder.max_length or MAX_WORDS)
        if long := next((one.words for one in encoded if len(one.words) > limit), None):
            raise InputError(
                f"The sentence that starts {' '.join(long[:8])!r} has {len(long):,} words, and the parser takes "
                f"{limit:,}. Put each sentence on a line of its own."
            )
        return encoded

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        arcs = zip(example["heads"], map(self.ids.get, example["relations"]), strict=True)
        return {
            "labels": [
                IGNORED if index is None or (head == 0) != (index == 0) else head * len(self.labels) + index
                for head, index in arcs
            ]
        }

    def outputs(self, model: Any, encoded: list[Encoded]) -> list[Any]:
        def arcs(**batch: Tensor) -> Tensor:
            output = model(**batch)
            return torch.stack([output.heads, output.relations], 2)

        return run_model(model, encoded, arcs)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        heads, relations = output[: len(encoded.words)].T.tolist()
        return {"heads": heads, "relations": [self.labels[index] for index in relations]}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {"head": list(map(str, result["heads"])), "deprel": result["relations"]}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(relation for example in examples for relation in example["relations"])
        trees = ([{key: row[key] for key in ("heads", "relations")} for row in rows] for rows in (results, examples))
        return metric("ParsingMetric", *trees)
