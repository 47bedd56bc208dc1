"""Rows of named fields, and how the columns that a task needs are found among them."""

import codecs
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..errors import FormError, InputError

# What a file should hold: raw texts, sentences to tag, labelled texts, or tagged sentences.
Expect = Literal["text", "words", "labels", "tags"]
ColumnNames = str | int | Sequence[str | int]

USUAL_NAMES = {
    "text": ("text", "sentence", "sentence1", "premise", "review", "content", "document", "question", "tweet",
             "body", "message", "comment", "text1", "question1", "sentence_a", "text_a", "feedback"),
    "text_pair": ("text_pair", "sentence2", "hypothesis", "text2", "question2", "sentence_b", "text_b"),
    "label": ("label", "labels", "class", "category", "sentiment", "target", "intent", "gold_label", "accept", "cats"),
    "tokens": ("tokens", "words", "token", "word", "form", "tokenized_text"),
    "tags": ("tags", "ner_tags", "labels", "label", "upos", "chunk_tags", "pos_tags", "tag", "ner_tag", "ner", "pos"),
    "spans": ("spans", "entities", "ents", "label", "labels", "ner"),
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
    "group": "group",
}
LABEL_NAMES = frozenset(name for role, option in _OPTIONS.items() if option == "label" for name in USUAL_NAMES[role])
LEVEL_SEPARATOR = " / "  # Between the parts of a label that comes from several columns, or from a taxonomy's path.


class Fields(dict[str, Any]):
    """A row that notes which of its fields are taken with `[]`, so that the others can be reported or kept."""

    __slots__ = ("taken",)  # A large table makes millions of these.

    def __init__(self, cells: Any = ()) -> None:
        dict.__init__(self, cells)
        self.taken: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.taken[name] = None
        return super().__getitem__(name)


class Repeated(list[Any]):
    """The cells of several columns that have one name. Only a set of labels can be read from them."""

    def __init__(self, name: str, keys: list[str], cells: list[Any]) -> None:
        super().__init__(cells)
        self.name = name
        self.keys_of_columns = keys

    def refusal(self, where: str) -> InputError:
        return InputError(
            f"{where}: two columns are called {self.name!r}. "
            f"Rename one, or choose it by its number: {' or '.join(self.keys_of_columns)}."
        )


class Record(NamedTuple):
    where: str  # Its file and line, for messages.
    fields: Fields
    headers: Mapping[str, str] = {}  # The names of the user's own columns, as they were written.
    lines: tuple[str, ...] = ()  # A CoNLL-U sentence, as it was written.

    def other_columns(self) -> dict[str, Any]:
        return {name: self.fields.get(key) for key, name in self.headers.items() if key not in self.fields.taken}

    def form_error(self, problem: str) -> FormError:
        """Return the error that shows this row."""
        row = {self.headers.get(key, key): value for key, value in self.fields.items()}
        return FormError(self.where, problem, json.dumps(row, ensure_ascii=False, default=str))

    @property
    def is_nested(self) -> bool:
        """Whether a field holds an object or a list of lists, as in many tools' own formats."""
        lists = (value for value in self.fields.values() if isinstance(value, list))
        has_inner_list = any(isinstance(item, list) for items in lists for item in items)
        return has_inner_list or any(isinstance(value, dict) for value in self.fields.values())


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
        skip_rows: How many rows below a table's header are not data.
        unlabeled_value: A label that counts as blank.
        documents: Each file is one text.
        group: The column whose equal values keep rows on one side of every split.
        needs_group: Whether a source must have that column.
        learnt: The `text`, `pair` and `label` columns that a model was trained on, for a source that has them.
        keeps_unlabelled: Rows without a label will serve as raw text.
        notes: Choices that the readers made, for the summary of what was read.
        doubts: Warnings about the form of the source that is being read, which also follow an error in it.
        applied: The reading options that have had an effect on some source.
        said: The summaries so far, since a source may be read several times.
    """

    text: ColumnNames | None = None
    label: ColumnNames | None = None
    pair: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    skip_rows: int = 0
    documents: bool = False
    unlabeled_value: str | int | None = None
    group: str | int | None = None
    needs_group: bool = True
    learnt: Mapping[str, list[str]] | None = None
    keeps_unlabelled: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    applied: set[str] = field(default_factory=set)
    said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or gbk.") from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--separator is {self.separator!r}. Give one character other than a quote, or `tab`.")
        if self.skip_rows < 0:
            raise InputError(f"--skip-rows is {self.skip_rows}. Give the number of rows to skip below the header.")

    @property
    def delimiter(self) -> str | None:
        """The character that `separator` stands for. A tab is hard to type in a shell."""
        return "\t" if self.separator in ("tab", "\\t") else self.separator

    def unapplied(self) -> list[str]:
        """Return the reading options that were given, and that no source has yet had a use for."""
        given = {
            "--sheet": self.sheet is not None,
            "--separator": self.separator is not None,
            "--skip-rows": self.skip_rows > 0,
            "--documents": self.documents,
        }
        return [option for option, is_given in given.items() if is_given and option not in self.applied]

    @cached_property
    def named(self) -> dict[str, list[str]]:
        """The columns given for each option."""
        given = {"text": self.text, "label": self.label, "pair": self.pair}
        return {
            option: list(map(column_key, [names] if isinstance(names, str | int) else names or ()))
            for option, names in given.items()
        }

    def chosen(self, role: str) -> str | None:
        return self._first_named.get(role)

    @cached_property
    def _first_named(self) -> dict[str, str]:
        """The first column that was given for each role."""
        named = self.named | {"group": [] if self.group is None else [column_key(self.group)]}
        return {role: named[option][0] for role, option in _OPTIONS.items() if named[option]}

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
        if not chosen and _OPTIONS.get(role) == "label":
            chosen = next(iter(self._learnt_labels(names)), None)
        if chosen and chosen not in names and chosen.isdecimal() and 0 < int(chosen) <= len(names):
            return list(names)[int(chosen) - 1]
        return next((name for name in ([chosen] if chosen else USUAL_NAMES[role]) if name in names), None)

    def _learnt_labels(self, names: Collection[str]) -> list[str]:
        """Return the label columns that the model was trained on, if all of them are among `names`."""
        learnt = (self.learnt or {}).get("label", [])
        return learnt if all(name in names for name in learnt) else []

    def label_columns(self, role: str, record: Record) -> list[str]:
        """Return the column that holds a row's label, or the several that hold its parts."""
        names = self.named["label"] or self._learnt_labels(record.fields)
        if len(names) > 1:
            return [self.require(role, record, name) for name in names]
        return [self.require(role, record)]

    def possible_label_columns(self, names: Collection[str]) -> list[str]:
        """Return those of `names` from which any task might read a label."""
        chosen = self.named["label"] or self._learnt_labels(names)
        if chosen:
            return list(filter(None, (self.find("label", names, name) for name in chosen)))
        return [name for name in names if name in LABEL_NAMES]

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
        problem = f"no {repr(chosen) if chosen else role} column among {present}"
        fix = f"Name it with --{option}-column, or give its number if the file has no header."
        fix = fix if option else f"Call it one of: {', '.join(USUAL_NAMES[role])}."
        if role == "label" and not chosen and record.fields.keys() & {"spans", "entities", "ents", "ner_tags"}:
            fix += " To find named entities, add --task tagging."
        elif record.is_nested and not chosen:
            raise record.form_error(problem)
        raise InputError(f"{record.where}: {problem}. {fix}")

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
        if self.learnt and not (named["text"] or named["pair"]):
            learnt = [*self.learnt["text"], *self.learnt["pair"]]
            missing = [name for name in learnt if name not in fields]
            if not missing:
                named = dict(self.learnt)
            elif len(missing) < len(learnt):
                doubt = f"The model was trained on the columns {' and '.join(map(repr, learnt))}"
                fix = "Name each with --text-column or --pair-column."
                self.doubts[f"{doubt}, and {missing[0]!r} is missing. {fix}"] = None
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
