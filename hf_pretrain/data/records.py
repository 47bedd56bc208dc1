"""Rows of named fields, and how the columns that a task needs are found among them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import InputError

USUAL_NAMES = {
    "text": ("text", "sentence", "sentence1", "premise", "review", "content", "document", "question", "tweet",
             "body", "message", "comment", "text1", "question1", "sentence_a"),
    "text_pair": ("text_pair", "sentence2", "hypothesis", "text2", "question2", "sentence_b"),
    "label": ("label", "labels", "class", "category", "sentiment", "target", "intent"),
    "tokens": ("tokens", "words", "form"),
    "tags": ("tags", "ner_tags", "labels", "label", "upos", "chunk_tags", "pos_tags"),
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
_TEXT_ROLES, _LABEL_ROLES = ("text", "tokens", "source", "context"), ("label", "tags", "score", "answer", "target")


class Record(NamedTuple):
    """One row. `where` names its file and line for messages. `lines` is a CoNLL-U sentence as it was written."""

    where: str
    fields: dict[str, Any]
    lines: tuple[str, ...] = ()


def column_key(name: Any) -> str:
    """Headers match whatever their case and surrounding spaces."""
    return re.sub(r"\s+", " ", str(name)).strip().casefold()


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns, by name or by number from 1; None means by the usual names."""

    text: str | None = None
    label: str | None = None

    def chosen(self, role: str) -> str | None:
        name = self.text if role in _TEXT_ROLES else self.label if role in _LABEL_ROLES else None
        return None if name is None else column_key(name)

    def candidates(self, role: str) -> tuple[str, ...]:
        return (name,) if (name := self.chosen(role)) else USUAL_NAMES[role]

    def find(self, role: str, names: Collection[str]) -> str | None:
        chosen = self.chosen(role)
        if role == "text" and list(names) == ["text"]:
            return "text"  # Plain text has no columns to choose from.
        if chosen and chosen not in names and chosen.isdecimal() and 0 < int(chosen) <= len(names):
            return list(names)[int(chosen) - 1]
        return next((name for name in self.candidates(role) if name in names), None)

    def require(self, role: str, record: Record) -> str:
        if (name := self.find(role, record.fields)) is not None:
            return name
        wanted = repr(self.chosen(role)) if self.chosen(role) else role
        present = ", ".join(repr(name[:40]) for name in list(record.fields)[:12])
        option = "--text-column" if role in _TEXT_ROLES else "--label-column"
        fix = f"Name it with {option}, or give its number if the file has no header."
        if role not in (*_TEXT_ROLES, *_LABEL_ROLES):
            fix = f"Call it one of: {', '.join(USUAL_NAMES[role])}."
        raise InputError(f"{record.where}: no {wanted} column among {present}. {fix}")
