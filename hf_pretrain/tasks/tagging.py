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
from ..evaluation.coverage import Answer, by_threshold
from ..evaluation.folds import Check, Indices, never_stop
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from ..layers.crf import Crf
from .base import SCORE_DECIMALS, Labeller, Result, Run, Task, encoder_for, metric, require_two

logger = logging.getLogger(__name__)

_LEAST_DOCUMENTS = 10  # Fewer make too few folds.
_NEVER_CHOSEN = -1.0  # A confidence below that of any probability.
_CONLLU_FIELD_BY_NUMBER = {str(number): name for number, name in enumerate(CONLLU_FIELDS, 1)}


@dataclass
class Tagging(Task):
    """The task of giving each word a tag. Spans are learnt in BIO, and answered in the scheme of the data.

    Attributes:
        is_constrained: Whether the model's spans are decoded under BIO's constraints.
        tag_scheme: How the data's tags mark spans, or None for plain tags.
        tag_column: The column of CoNLL-U that the tags came from.
        tag_from_spans: Whether the data gave spans of characters, so that its words were split here.
    """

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
    is_constrained = False

    tag_scheme: str | None = None
    tag_column: str | None = None
    tag_from_spans: bool = False

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        task = super().of(config)
        task.tag_scheme = getattr(config, "tag_scheme", None)
        task.tag_column = getattr(config, "tag_column", None)
        task.tag_from_spans = getattr(config, "tag_from_spans", False)
        task.is_constrained = getattr(config, "tags_words", False) or getattr(config, "tag_constraints", False)
        return task

    def _learnt(self, example: Example) -> list[str]:
        """Return the example's tags as the model learns them, which is in BIO if they mark spans."""
        scheme = "BIO" if self.tag_scheme else None
        return in_scheme(example["tags"], scheme)

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        scheme = detect_scheme(example["tags"] for example in examples)
        task = type(self)([], scheme, self.tag_column, self.tag_from_spans)
        tags = {tag for example in examples for tag in task._learnt(example)}
        task.labels = require_two(sorted_labels(tags))
        return task

    def completed(self) -> Self:
        """Return this task with I-X for each B-X. Even where every span is one word, its later tokens need that."""
        labels = set(self.labels)
        if self.tag_scheme:
            labels |= {f"I-{label.removeprefix('B-')}" for label in self.labels if label.startswith("B-")}
        return replace(self, labels=sorted_labels(labels))

    def fits_head_of(self, other: Task) -> bool:
        if isinstance(other, Tagging) and sorted(other.labels) == sorted(self.completed().labels):
            return True
        return super().fits_head_of(other)

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        """Return the tokenizer as it is. In `config`, complete the labels of a constrained tagger."""
        is_one_of_several_tasks = bool(getattr(config, "tasks", None))
        if not is_one_of_several_tasks and self.of(config).is_constrained:
            config.update(self.completed().config_fields())
        return tokenizer

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"tag_scheme": self.tag_scheme} | self.source_fields()

    def source_fields(self) -> dict[str, Any]:
        return {"tag_column": self.tag_column, "tag_from_spans": self.tag_from_spans}

    def read(self, record: Record, columns: Columns) -> Example | None:
        word_lists = word_columns(record, columns, "tags")
        if word_lists is None:
            return None
        tokens, tags = word_lists
        return {"tokens": tokens, "tags": tags}

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        is_conllu = bool(records[0].lines)
        if is_conllu:
            return self._conllu_reader(columns)
        if _has_a_tag_for_each_token(records, columns):
            return self.read
        span_rows = SpanRows(records, columns)
        if not span_rows.are_present:
            return self.read
        self._changes.append(span_rows.changes)
        if not span_rows.counts_tokens:
            self.tag_from_spans = True
        return span_rows.reader()

    def _conllu_reader(self, columns: Columns) -> Reader:
        """Return a reader of the column that the user chose, or that the model learnt. The first file sets that."""
        column = columns.chosen("tags") or self.tag_column or "upos"
        column = _CONLLU_FIELD_BY_NUMBER.get(column, column)
        if not self.tag_column:
            self.tag_column = column
        columns.note(f"tags from {column}")

        def read(record: Record, columns: Columns) -> Example | None:
            return self.read(record, replace(columns, label=column))

        return read

    def _working_line(self) -> str:
        conll = "Or, in a .conll file, a token and its tag on each line, with a blank line after each sentence:"
        return f"{super()._working_line()}\n{conll}\n  Oslo B-TOWN"

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        self._changes: list[Counter[str]] = []  # They count the spans that reading has to alter.
        examples = super().load(source, columns, split)
        changes = [f"{count:,} span(s) {change}" for change, count in sum(self._changes, Counter[str]()).items()]
        if changes:
            logger.warning(f"{describe(source)}: {'; '.join(changes)}.")
        if (
            examples
            and not isinstance(source, NamedData)
            and all(tag.isdecimal() for tag in self.count_labels(examples))
        ):
            logger.warning(
                "The tags are numbers, so only token accuracy can be measured. "
                "Span F1 needs their names, such as B-PER."
            )
        return examples

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        """Return each example's inputs. A model that learnt from spans splits raw text as its own texts were split."""
        if self.tag_from_spans:
            examples = [_with_tokens(example) for example in examples]
        return encoder.sentences(examples, whole=True)

    def passages(self, examples: list[Example]) -> list[Example]:
        """Return the examples cut into passages, with their tags as the model learns them."""
        all_passages: list[Example] = []
        for example in examples:
            all_passages += passages(example | {"tags": self._learnt(example)})
        return all_passages

    def grouped_passages(self, examples: list[Example]) -> tuple[list[Example], Groups]:
        """Return the passages with their groups. Those of one document share a group, unless documents are few."""
        passages_by_document = [self.passages([example]) for example in examples]
        all_passages = list(chain.from_iterable(passages_by_document))
        document_groups = group_numbers(examples)
        has_given_groups = any("group" in example for example in examples)
        if len(set(document_groups)) < _LEAST_DOCUMENTS and not has_given_groups:
            return all_passages, group_numbers(all_passages)
        return all_passages, np.repeat(document_groups, list(map(len, passages_by_document)))

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any]:
        return {"labels": encoded.aligned_tags(self._learnt(example), self.ids)}

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        """Return a row for each passage of a document, or for each window if that is still too long."""
        if self.is_constrained:
            examples = self.passages(examples)
        encoder = encoder_for(model, tokenizer)
        rows = []
        for batch, encodings in self.encoded_batches(encoder, examples, "Tokenizing", is_training=True):
            for example, encoded in zip(batch, encodings, strict=True):
                labelled = replace(encoded, inputs=encoded.inputs | self.targets(example, encoded, tokenizer))
                windows, _ = labelled.in_windows()
                rows += [window.inputs for window in windows]
        return rows

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        """Return each sentence's logits. A long one is read in windows, which are joined before any span is decoded."""
        cuts = [_in_windows_if_long(sentence) for sentence in encoded]
        all_windows = [window for windows, _ in cuts for window in windows]
        all_logits = iter(run_model(model, all_windows))
        outputs = []
        for windows, sources in cuts:
            window_logits = list(islice(all_logits, len(windows)))
            if sources:
                outputs.append(torch.stack([window_logits[window][position] for window, position in sources]))
            else:
                outputs.append(window_logits[0])
        return outputs

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        """Return the words' `tags` and `scores`, and for raw text the `entities`. A word with no token gets None."""
        positions = encoded.first_positions()
        if self.is_constrained:
            output = self._well_formed(output, [position for position in positions if position is not None])
        best = output.softmax(-1).max(-1)
        label_ids = best.indices.tolist()
        probabilities = best.values.tolist()

        tags = []
        scores: list[float | None] = []
        for position in positions:
            if position is None:  # The tokenizer erased this word.
                tags.append("")
                scores.append(None)
            else:
                tags.append(self.labels[label_ids[position]])
                scores.append(round(probabilities[position], SCORE_DECIMALS))
        tags = in_scheme(tags, self.tag_scheme)

        result: Result = {"tags": [tag or None for tag in tags], "scores": scores}
        if encoded.text is not None and self._spans is not None:
            result["entities"] = entities(encoded.text, encoded.words, self._spans(tags), scores)
        return result

    def _well_formed(self, logits: Tensor, positions: list[int]) -> Tensor:
        """Return `logits` (tokens, labels), changed so that the best labels at `positions` are valid BIO.

        This is for a model that does not decode by itself, and for the seams between windows.
        """
        word_logits = logits[positions]
        if self._is_valid_bio(word_logits.argmax(-1).tolist()):
            return logits
        emissions = word_logits[None, :, self._crf.states.labels]  # (1, words, states)
        decoded = self._crf.decode(emissions, torch.ones(1, len(positions), dtype=torch.bool))
        return logits.index_copy(0, torch.tensor(positions), decoded[0])

    def _is_valid_bio(self, label_ids: list[int]) -> bool:
        """Return whether each label either needs none before it, or continues the span of the one before it."""
        states = self._crf.states
        continuation = None
        for label_id in label_ids:
            if label_id not in (states.openings[label_id], continuation):
                return False
            continuation = states.continuations[label_id]
        return True

    @cached_property
    def _crf(self) -> Crf:
        return Crf(self.labels, learns=False)

    @cached_property
    def _spans(self) -> Callable[[Sequence[str]], Spans] | None:
        """Return what finds the spans in a sentence's tags, or None if this task's tags mark none."""
        return span_reader(self.labels)

    @property
    def finds_spans(self) -> bool:
        return self._spans is not None

    def _scored_spans(self, result: Result) -> dict[tuple[str, int, int], float]:
        """Return each span of a result, with the mean of its words' scores."""
        assert self._spans is not None
        spans = self._spans(in_scheme(_without_none(result["tags"]), "BIO"))
        return {span: round(fmean(result["scores"][span[1] : span[2]]), SCORE_DECIMALS) for span in spans}

    def spans_above(self, result: Result, threshold: float) -> Result:
        """Return the fields of a result without the spans whose score is below a threshold."""
        tags = list(result["tags"])
        for (_, first, stop), score in self._scored_spans(result).items():
            if score < threshold:
                tags[first:stop] = ["O"] * (stop - first)
        if "entities" not in result:
            return {"tags": tags}
        return {"tags": tags, "entities": [entity for entity in result["entities"] if entity["score"] >= threshold]}

    def thresholds(self, model: PreTrainedModel, encoder: Encoder, runs: list[Run]) -> dict[str, Any]:
        if self._spans is None:
            return {}
        answers = []
        n_expected = 0
        for example, _, _, result in runs:
            expected = self._spans(self._learnt(example))
            n_expected += len(expected)
            answers.append([Answer(score, span in expected) for span, score in self._scored_spans(result).items()])
        return {"thresholds": by_threshold(answers, n_expected)}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {self.tag_column or "Tag": [tag or "_" for tag in result["tags"]]}

    def confidence(self, result: Result) -> float:
        """Return the mean score of the words. A sentence with a word that has no tag is never chosen."""
        scores = result["scores"]
        if not scores or None in scores:
            return _NEVER_CHOSEN
        return fmean(scores)

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        self.report_unseen(tag for example in examples for tag in self._learnt(example))
        predicted = [_without_none(result["tags"]) for result in results]
        expected = [in_scheme(example["tags"], self.tag_scheme) for example in examples]
        return metric("TaggingMetric", predicted, expected)

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        """Return the scores `per_class`, of whole spans if the tags mark any, and the `confusion` of words."""
        from ..evaluation.reports import confusion, per_span_type  # scikit-learn is slow to import.

        predicted = [_without_none(result["tags"]) for result in results]
        expected = [in_scheme(example["tags"], self.tag_scheme) for example in examples]
        find_spans = self._spans or _one_span_for_each_word
        return {
            "per_class": per_span_type(map(find_spans, expected), map(find_spans, predicted)),
            "confusion": confusion(chain.from_iterable(expected), chain.from_iterable(predicted)),
        }

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        find_spans = span_reader(self.count_labels(examples))
        if find_spans is None:
            return "accuracy", lambda tags: set(enumerate(tags))
        return "f1", lambda tags: find_spans(_without_none(tags))

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = texts_of(example)[0]
        words = zip(example["tokens"], example["tags"], result["tags"], result["scores"], strict=True)
        return [
            {"expected": expected, "predicted": predicted or "", "score": score or 0.0, "word": word, "text": text}
            for word, expected, predicted, score in words
        ]

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        from ..evaluation.crfsuite import crfsuite_tagger  # SciPy is slow to import.

        scheme = detect_scheme(example["tags"] for example in examples)
        all_passages, groups = replace(self, tag_scheme=scheme).grouped_passages(examples)
        _, items = self.items(examples)
        tag_in_bio, size = crfsuite_tagger(all_passages, groups, items)

        def tag(rows: list[Example]) -> list[list[str]]:
            return [in_scheme(tags, scheme) for tags in tag_in_bio(rows)]

        return tag, size

    def baseline_held_out(
        self, examples: list[Example], groups: Groups, folds: Sequence[Indices], check: Check = never_stop
    ) -> list[Any]:
        """Return CRFsuite's tags for held-out passages. Its penalties are chosen on these folds, which flatters it."""
        from ..evaluation.crfsuite import held_out_tags  # SciPy is slow to import.

        _, items = self.items(examples)
        return held_out_tags(examples, groups, folds, items, check)


def _has_a_tag_for_each_token(records: list[Record], columns: Columns) -> bool:
    """Return whether the rows have a column of tokens, and one of tags whose first item is a tag and not a span."""
    has_tokens = bool(tokens_column(records[0], columns)) and not columns.chosen("text")
    tags_column = columns.find("tags", records[0].fields)
    if not has_tokens or not tags_column:
        return False
    for record in records:
        for item in as_items(record.fields.get(tags_column)):
            return not isinstance(item, list | tuple | dict)
    return True


def _with_tokens(example: Example) -> Example:
    """Return the example, split into words if it is raw text."""
    if "tokens" in example:
        return example
    text = " ".join(texts_of(example))
    return {"text": text, "tokens": [text[start:end] for start, end in word_offsets(text)]}


def _in_windows_if_long(sentence: Encoded) -> tuple[list[Encoded], list[tuple[int, int]]]:
    """Return what `Encoded.in_windows` does, or, for a sentence that fits the model, itself and no sources."""
    if sentence.window and len(sentence) > sentence.window:
        return sentence.in_windows()
    return [sentence], []


def _without_none(tags: Sequence[str | None]) -> list[str]:
    """Return the tags, with an empty one for each word that got none."""
    return [tag or "" for tag in tags]


def _one_span_for_each_word(tags: Sequence[str]) -> Spans:
    return {(tag, index, index + 1) for index, tag in enumerate(tags)}
