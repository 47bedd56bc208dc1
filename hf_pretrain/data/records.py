"""Rows of named fields, and how the columns that a task needs are found among them."""

import codecs
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..errors import InputError

# What a file should hold: raw texts, sentences to tag, labelled texts, or tagged sentences.
Expect = Literal["text", "words", "labels", "tags"]
ColumnNames = str | int | Sequence[str | int]

USUAL_NAMES = {
    "text": ("text", "sentence", "sentence1", "premise", "review", "content", "document", "question", "tweet",
             "body", "message", "comment", "text1", "question1", "sentence_a", "text_a", "feedback"),
    "text_pair": ("text_pair", "sentence2", "hypothesis", "text2", "question2", "sentence_b", "text_b"),
    "label": ("label", "labels", "class", "category", "sentiment", "target", "intent", "gold_label", "accept", "cats"),
    "tokens": ("tokens", "words", "token", "word", "form"),
    "tags": ("tags", "ner_tags", "labels", "label", "upos", "chunk_tags", "pos_tags", "tag", "ner_tag", "ner", "pos"),
    "spans": ("spans", "entities", "ents", "label", "labels"),
    "heads": ("heads", "head"),
    "relations": ("relations", "deprel"),
    "choices": ("choices", "options", "endings"),
    "source": ("source", "src"),
    "target": ("target", "tgt", "translation", "reference"),
}  # fmt: skip
USUAL_NAMES |= {
    "score": ("score", "relatedness", "relatedness_score", "similarity", *USUAL_NAMES["label"]),
    "answer": ("answer", "answerkey", *USUAL_NAMES["label"]),
    "context": ("context", "article", "passage", "story", *USUAL_NAMES["text"]),
}
_USUAL_PAIRS = [
    (first, second)
    for first in ("question", "query", "claim")
    for second in ("sentence", "passage", "context", "evidence")
]
_OPTIONS = {
    **dict.fromkeys(("text", "tokens", "source", "context"), "text"),
    **dict.fromkeys(("label", "tags", "spans", "score", "answer", "target"), "label"),
    "text_pair": "pair",
}


class Fields(dict[str, Any]):
    """A row that notes which of its fields are taken with `[]`, so that the others can be reported or kept."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.taken: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.taken[name] = None
        return super().__getitem__(name)


class Record(NamedTuple):
    where: str  # Its file and line, for messages.
    fields: Fields
    headers: Mapping[str, str] = {}  # The names of the user's own columns, as they were written.
    lines: tuple[str, ...] = ()  # A CoNLL-U sentence, as it was written.

    def other_columns(self) -> dict[str, Any]:
        return {name: self.fields.get(key) for key, name in self.headers.items() if key not in self.fields.taken}


def column_key(name: object) -> str:
    """Headers match whatever their case and surrounding spaces."""
    return " ".join(str(name).split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def word_count(cell: object) -> int:
    """Roughly, in any script."""
    return len(re.findall("[\u0e00-\u9fff]{1,2}|[^\\s\u0e00-\u9fff]+", cell)) if isinstance(cell, str) else 0


@dataclass(frozen=True)
class Columns:
    """How the user wants a source read. Columns go by name or by number from 1; None means by the usual names.

    Attributes:
        learnt: The `text`, `pair` and `label` columns that a model was trained on, for a source that has them.
        keeps_unlabelled: Rows without a label will serve as raw text.
        notes: Choices that the readers made, for the summary of what was read.
        said: The summaries so far, since a source may be read several times.
    """

    text: ColumnNames | None = None
    label: str | int | None = None
    pair: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    learnt: Mapping[str, list[str]] | None = None
    keeps_unlabelled: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or gbk.") from None

    @cached_property
    def named(self) -> dict[str, list[str]]:
        """The columns given for each option."""
        given = {"text": self.text, "label": self.label, "pair": self.pair}
        return {
            option: list(map(column_key, [names] if isinstance(names, str | int) else names or ()))
            for option, names in given.items()
        }

    def chosen(self, role: str) -> str | None:
        return next(iter(self.named.get(_OPTIONS.get(role, ""), ())), None)

    def candidates(self, role: str) -> tuple[str, ...]:
        return (name,) if (name := self.chosen(role)) else USUAL_NAMES[role]

    def find(self, role: str, names: Collection[str], chosen: str | None = None) -> str | None:
        chosen = chosen or self.chosen(role)
        if (
            role == "text"
            and len(names) == 1
            and ("text" in names or not (chosen or {*names} & {*USUAL_NAMES["label"]}))
        ):
            return next(iter(names))  # Plain text and a lone column leave nothing to choose.
        if not chosen and self.learnt and _OPTIONS.get(role) == "label":
            chosen = next((name for name in self.learnt.get("label", ()) if name in names), None)
        if chosen and chosen not in names and chosen.isdecimal() and 0 < int(chosen) <= len(names):
            return list(names)[int(chosen) - 1]
        return next((name for name in ([chosen] if chosen else USUAL_NAMES[role]) if name in names), None)

    def require(self, role: str, record: Record, chosen: str | None = None) -> str:
        chosen, option = chosen or self.chosen(role), _OPTIONS.get(role)
        if (name := self.find(role, record.fields, chosen)) is not None:
            if (
                role == "label"
                and not chosen
                and name not in ("label", "labels", *(self.learnt or {}).get("label", ()))
            ):
                self._refuse_two(record, [one for one in USUAL_NAMES[role][:-2] if one in record.fields], "label")
            return name
        present = ", ".join(repr(record.headers.get(name, name)[:40]) for name in list(record.fields)[:12])
        fix = f"Name it with --{option}-column, or give its number if the file has no header."
        fix = fix if option else f"Call it one of: {', '.join(USUAL_NAMES[role])}."
        if role == "label" and not chosen and record.fields.keys() & {"spans", "entities", "ents", "ner_tags"}:
            fix += " To find named entities, add --task tagging."
        raise InputError(f"{record.where}: no {repr(chosen) if chosen else role} column among {present}. {fix}")

    def _refuse_two(self, record: Record, names: list[str], option: str) -> None:
        if len(names) > 1:
            raise InputError(
                f"{record.where}: either {names[0]!r} or {names[1]!r} could be the {option}. "
                f"Choose with --{option}-column."
            )

    def text_columns(self, record: Record) -> tuple[list[str], str | None]:
        """The columns whose texts are joined, and the second text of a pair."""
        fields, named = record.fields, self.named
        if len(fields) == 1 and "text" in fields:
            return ["text"], None
        if (
            self.learnt
            and not (named["text"] or named["pair"])
            and {*self.learnt["text"], *self.learnt["pair"]} <= {*fields}
        ):
            named = dict(self.learnt)
        pair = self.require("text_pair", record, named["pair"][0]) if named["pair"] else self.find("text_pair", fields)
        if named["text"]:
            texts = [self.require("text", record, name) for name in named["text"]]
            return texts, None if pair in texts else pair
        if pair is None and "text" not in fields and (both := [two for two in _USUAL_PAIRS if {*two} <= {*fields}]):
            return [both[0][0]], both[0][1]
        usual = [name for name in USUAL_NAMES["text"] if name in fields and name != pair] or [
            self.require("text", record)
        ]
        if usual[0] != "text" and len(usual) > 1 and pair is None:
            self._refuse_two(
                record, [usual[0], *(name for name in usual[1:] if word_count(fields.get(name)) > 1)], "text"
            )
        return usual[:1], None if pair == usual[0] else pair
