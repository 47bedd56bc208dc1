"""Token classification: named entities, chunks and parts of speech."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from ..data.conll import CONLLU_FIELDS
from ..data.encoding import Encoded
from ..data.examples import Example, texts_of
from ..data.labelled import sorted_labels, word_columns
from ..data.records import Columns, Record
from ..data.sources import Source, read_records
from ..data.tag_schemes import detect_scheme, in_scheme
from ..hub.cards import CardKind
from .base import Labeller, Result, Task, metric, require_two


@dataclass
class Tagging(Task):
    name = "tagging"
    head = "ForTokenClassification"
    card = CardKind(
        "token-classification", "A tagger of words.", '"Your text goes here.", aggregation_strategy="simple"'
    )
    by_word = True
    label_key = "tags"
    baseline_name = "most frequent tag"
    tag_scheme: str | None = None
    tag_column: str | None = None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        task = super().of(config)
        task.tag_scheme, task.tag_column = getattr(config, "tag_scheme", None), getattr(config, "tag_column", None)
        return task

    def _learnt(self, example: Example) -> list[str]:
        return in_scheme(example["tags"], self.tag_scheme and "BIO")

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        task = type(self)([], detect_scheme(example["tags"] for example in examples), self.tag_column)
        task.labels = require_two(sorted_labels({tag for example in examples for tag in task._learnt(example)}))
        return task

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"tag_scheme": self.tag_scheme, "tag_column": self.tag_column}

    def read(self, record: Record, columns: Columns) -> Example | None:
        lists = word_columns(record, columns, "tags")
        return None if lists is None else {"tokens": lists[0], "tags": lists[1]}

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """CoNLL-U is read from the column that the model learnt, and the first such file sets that."""
        first = None if isinstance(source, Iterator) else next(read_records(source, columns, "tags", split), None)
        if first is not None and first.lines:
            column = columns.chosen("tags") or self.tag_column or "upos"
            column = dict(zip(map(str, range(1, 11)), CONLLU_FIELDS, strict=True)).get(column, column)
            columns, self.tag_column = Columns(columns.text, column), self.tag_column or column
        return super().load(source, columns, split)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": encoded.aligned_tags(self._learnt(example), self.ids)}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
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

    def confidence(self, result: Result) -> float:
        """The mean over the words. A sentence that was truncated is never chosen."""
        return -1.0 if None in result["scores"] else fmean(result["scores"])

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int | None]:
        """Gives each word the tag that it had most often; an unseen word gets the commonest tag of words seen once."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for example in examples:
            for word, tag in zip(example["tokens"], example["tags"], strict=True):
                counts[word.lower()][tag] += 1
        best = {word: tags.most_common(1)[0][0] for word, tags in counts.items()}
        rare = Counter(tag for word, tag in best.items() if counts[word].total() == 1) or Counter(best.values())
        unseen = rare.most_common(1)[0][0]
        return lambda rows: [[best.get(word.lower(), unseen) for word in row["tokens"]] for row in rows], None

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = texts_of(example)[0]
        words = zip(example["tokens"], example["tags"], result["tags"], result["scores"], strict=True)
        return [
            {"expected": truth, "predicted": guess or "", "score": score or 0.0, "word": word, "text": text}
            for word, truth, guess, score in words
        ]
