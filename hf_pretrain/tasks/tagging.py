"""Token classification: named entities, chunks and parts of speech."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..base.words import word_offsets
from ..data.conll import CONLLU_FIELDS
from ..data.copies import Groups, group_numbers
from ..data.encoding import Encoded, Encoder
from ..data.entities import entities
from ..data.examples import Example, as_items, texts_of, tokens_column
from ..data.labelled import Reader, sorted_labels, word_columns
from ..data.passages import passages
from ..data.records import Columns, Record
from ..data.sources import NamedData, Source, describe
from ..data.span_rows import SpanRows
from ..data.tag_schemes import Spans, detect_scheme, in_scheme, span_reader
from ..evaluation.folds import Indices
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from ..layers.crf import Crf
from .base import Labeller, Result, Task, encoder_for, metric, require_two

logger = logging.getLogger(__name__)

_LEAST_DOCUMENTS = 10  # Fewer make too few folds.


@dataclass
class Tagging(Task):
    name = "tagging"
    head = "ForTokenClassification"
    card = CardKind(
        "token-classification", "A tagger of words.", '"Your text goes here.", aggregation_strategy="simple"'
    )
    by_word = True
    label_key = "tags"
    baseline_name = "CRFsuite"
    sample_line = '{"text": "Send it to Oslo", "spans": [[11, 15, "TOWN"]]}'
    reset_fields = Task.reset_fields | {"tag_feature_count": 0}
    is_constrained = False  # Whether the model's spans are decoded under BIO's constraints.
    tag_scheme: str | None = None
    tag_column: str | None = None
    tag_from_spans: bool = False

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        task = super().of(config)
        task.tag_scheme, task.tag_column = getattr(config, "tag_scheme", None), getattr(config, "tag_column", None)
        task.tag_from_spans = getattr(config, "tag_from_spans", False)
        task.is_constrained = getattr(config, "tags_words", False) or getattr(config, "tag_constraints", False)
        return task

    def _learnt(self, example: Example) -> list[str]:
        return in_scheme(example["tags"], self.tag_scheme and "BIO")

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        task = type(self)(
            [], detect_scheme(example["tags"] for example in examples), self.tag_column, self.tag_from_spans
        )
        task.labels = require_two(sorted_labels({tag for example in examples for tag in task._learnt(example)}))
        return task

    def completed(self) -> Self:
        """With I-X for each B-X. Even where every span is one word, the later tokens of that word need it."""
        inner = {f"I-{label[2:]}" for label in self.labels if self.tag_scheme and label.startswith("B-")}
        return replace(self, labels=sorted_labels({*self.labels, *inner}))

    def fits_head_of(self, other: Task) -> bool:
        is_complete = isinstance(other, Tagging) and sorted(other.labels) == sorted(self.completed().labels)
        return is_complete or super().fits_head_of(other)

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        if not getattr(config, "tasks", None) and self.of(config).is_constrained:
            config.update(self.completed().config_fields())
        return tokenizer

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"tag_scheme": self.tag_scheme} | self.source_fields()

    def source_fields(self) -> dict[str, Any]:
        return {"tag_column": self.tag_column, "tag_from_spans": self.tag_from_spans}

    def read(self, record: Record, columns: Columns) -> Example | None:
        lists = word_columns(record, columns, "tags")
        return None if lists is None else {"tokens": lists[0], "tags": lists[1]}

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        if records[0].lines:
            # CoNLL-U is read from the column that the model learnt, and the first such file sets that.
            column = columns.chosen("tags") or self.tag_column or "upos"
            column = dict(zip(map(str, range(1, 11)), CONLLU_FIELDS, strict=True)).get(column, column)
            self.tag_column, columns.notes[f"tags from {column}"] = self.tag_column or column, None
            return lambda record, columns: self.read(record, replace(columns, label=column))
        has_tokens = tokens_column(records[0], columns) and not columns.chosen("text")
        name = columns.find("tags", records[0].fields)
        items = (item for record in records for item in as_items(record.fields.get(name or "")))
        if has_tokens and name and not isinstance(next(items, None), list | tuple | dict):
            return self.read
        rows = SpanRows(records, columns)
        if not rows.are_present:
            return self.read
        self._changes: Counter[str] = rows.changes
        self.tag_from_spans = self.tag_from_spans or not rows.counts_tokens
        return rows.reader()

    def _working_line(self) -> str:
        columns = "Or, in a .conll file, a token and its tag on each line, with a blank line after each sentence:"
        return f"{super()._working_line()}\n{columns}\n  Oslo B-TOWN"

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        self._changes = Counter()
        examples = super().load(source, columns, split)
        if +self._changes:
            logger.warning(
                f"{describe(source)}: {'; '.join(f'{n:,} span(s) {what}' for what, n in (+self._changes).items())}."
            )
        if not isinstance(source, NamedData) and all(tag.isdecimal() for tag in self.count_labels(examples)):
            logger.warning(
                "The tags are numbers, so only token accuracy can be measured. "
                "Span F1 needs their names, such as B-PER."
            )
        return examples

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        """A model that learnt from spans splits raw text as its training texts were split."""

        def with_words(text: str) -> Example:
            return {"text": text, "tokens": [text[start:end] for start, end in word_offsets(text)]}

        is_split = [not self.tag_from_spans or "tokens" in example for example in examples]
        return encoder.sentences(
            [
                one if done else with_words(" ".join(texts_of(one)))
                for one, done in zip(examples, is_split, strict=True)
            ],
            whole=True,
        )

    def passages(self, examples: list[Example]) -> list[Example]:
        return [one for example in examples for one in passages(example | {"tags": self._learnt(example)})]

    def grouped_passages(self, examples: list[Example]) -> tuple[list[Example], Groups]:
        """Return the passages with their groups. Those of one document share a group, unless documents are few."""
        documents = group_numbers(examples)
        keeps_documents = len(set(documents)) >= _LEAST_DOCUMENTS or any("group" in example for example in examples)
        parts = [self.passages([example]) for example in examples]
        found = [passage for part in parts for passage in part]
        if not keeps_documents:
            return found, group_numbers(found)
        return found, np.repeat(documents, list(map(len, parts)))

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        """A document gives a row for each passage, or for each window if that is still too long."""
        parts = self.passages(examples) if self.is_constrained else examples
        return [
            window.inputs
            for batch, encoded in self.encoded_batches(encoder_for(model, tokenizer), parts, "Tokenizing", True)
            for part, one in zip(batch, encoded, strict=True)
            for window in replace(one, inputs=one.inputs | self.targets(part, one, tokenizer)).in_windows()[0]
        ]

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        """What is too long for the model is read in windows, whose logits are joined before any span is decoded."""
        cuts = [one.in_windows() if len(one) > (one.window or len(one)) else ([one], []) for one in encoded]
        outputs = iter(run_model(model, [window for parts, _ in cuts for window in parts]))
        logits = ((list(islice(outputs, len(parts))), sources) for parts, sources in cuts)
        return [
            torch.stack([own[at][place] for at, place in sources]) if sources else own[0] for own, sources in logits
        ]

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any]:
        return {"labels": encoded.aligned_tags(self._learnt(example), self.ids)}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        # A word that the tokenizer erases has no position.
        positions = encoded.first_positions()
        if self.is_constrained:
            output = self._well_formed(output, [place for place in positions if place is not None])
        scores, indices = (part.tolist() for part in output.softmax(-1).max(-1))
        tags = in_scheme(["" if place is None else self.labels[indices[place]] for place in positions], self.tag_scheme)
        word_scores = [None if place is None else round(scores[place], 6) for place in positions]
        result: Result = {"tags": [tag or None for tag in tags], "scores": word_scores}
        if encoded.text is not None and self._spans is not None:
            result["entities"] = entities(encoded.text, encoded.words, self._spans(tags), word_scores)
        return result

    def _well_formed(self, logits: Tensor, places: list[int]) -> Tensor:
        """For a model that does not decode by itself, and for the seams between windows."""
        states, best = self._crf.states, logits[places].argmax(-1).tolist()
        continued = [-1, *(states.continuations[label] for label in best)]
        if all(label in (states.openings[label], wanted) for label, wanted in zip(best, continued, strict=False)):
            return logits
        decoded = self._crf.decode(
            logits[None, places][..., states.labels], torch.ones(1, len(places), dtype=torch.bool)
        )
        return logits.index_copy(0, torch.tensor(places), decoded[0])

    @cached_property
    def _crf(self) -> Crf:
        return Crf(self.labels, learns=False)

    @cached_property
    def _spans(self) -> Callable[[Sequence[str]], Spans] | None:
        return span_reader(self.labels)

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {self.tag_column or "Tag": [tag or "_" for tag in result["tags"]]}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(tag for example in examples for tag in self._learnt(example))
        references = [in_scheme(example["tags"], self.tag_scheme) for example in examples]
        return metric("TaggingMetric", [[tag or "" for tag in result["tags"]] for result in results], references)

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        """`per_class` is of whole spans if the tags mark any, and `confusion` of words."""
        from ..evaluation.reports import confusion, per_class

        expected = [in_scheme(example["tags"], self.tag_scheme) for example in examples]
        predicted = [[tag or "" for tag in result["tags"]] for result in results]
        items = self._spans or (lambda tags: {(tag, index, index) for index, tag in enumerate(tags)})
        sides = [(items(truths), items(guesses)) for truths, guesses in zip(expected, predicted, strict=True)]
        pairs = [
            ([span[0]] * (span in true), [span[0]] * (span in found)) for true, found in sides for span in true | found
        ]
        classes = per_class(*zip(*pairs, strict=True)) if pairs else {}
        return {"per_class": classes, "confusion": confusion(chain(*expected), chain(*predicted))}

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        if spans := span_reader(self.count_labels(examples)):
            return "f1", lambda tags: spans([tag or "" for tag in tags])
        return "accuracy", lambda tags: set(enumerate(tags))

    def confidence(self, result: Result) -> float:
        """The mean over the words. A sentence with a word that has no tag is never chosen."""
        return -1.0 if None in result["scores"] or not result["scores"] else fmean(result["scores"])

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        from ..evaluation.crfsuite import crfsuite_tagger

        task = replace(self, tag_scheme=detect_scheme(example["tags"] for example in examples))
        tag, size = crfsuite_tagger(*task.grouped_passages(examples), self.items(examples)[1])
        return lambda rows: [in_scheme(tags, task.tag_scheme) for tags in tag(rows)], size

    def baseline_held_out(self, examples: list[Example], groups: Groups, folds: Sequence[Indices]) -> list[Any]:
        """Return CRFsuite's tags for held-out passages. Its penalties are chosen on these folds, which flatters it."""
        from ..evaluation.crfsuite import held_out_tags

        _, items = self.items(examples)
        return held_out_tags(examples, groups, folds, items)

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = texts_of(example)[0]
        words = zip(example["tokens"], example["tags"], result["tags"], result["scores"], strict=True)
        return [
            {"expected": truth, "predicted": guess or "", "score": score or 0.0, "word": word, "text": text}
            for word, truth, guess, score in words
        ]
