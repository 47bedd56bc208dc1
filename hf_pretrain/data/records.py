"""Rows of named fields, and how the columns that a task needs are found among them."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

from ..errors import FormError, InputError

# What a file should hold: raw texts, sentences to tag, labelled texts, or tagged sentences.
Expect = Literal["text", "words", "labels", "tags"]
ColumnNames = str | int | Sequence[str | int]

_TEXT_NAMES = ("text", "sentence", "sentence1", "premise", "review", "content", "document", "question", "tweet", "body",
               "message", "comment", "text1", "question1", "sentence_a", "text_a", "feedback")  # fmt: skip
TABLE_LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target", "intent", "gold_label")
_CLASS_NAMES = (*TABLE_LABEL_NAMES, "accept", "cats")  # The last two are Prodigy's and spaCy's.
# For each role that a column can play, the names by which it is found, in order of preference.
USUAL_NAMES = {
    "text": _TEXT_NAMES,
    "text_pair": ("text_pair", "sentence2", "hypothesis", "text2", "question2", "sentence_b", "text_b"),
    "label": _CLASS_NAMES,
    "tokens": ("tokens", "words", "token", "word", "form", "tokenized_text"),
    "tags": ("tags", "ner_tags", "labels", "label", "upos", "chunk_tags", "pos_tags", "tag", "ner_tag", "ner", "pos"),
    "spans": ("spans", "entities", "ents", "label", "labels", "ner"),
    "heads": ("heads", "head"),
    "relations": ("relations", "deprel"),
    "choices": ("choices", "options", "endings"),
    "source": ("source", "src"),
    "target": ("target", "tgt", "translation", "reference"),
    "score": ("score", "relatedness", "relatedness_score", "similarity", *_CLASS_NAMES),
    "answer": ("answer", "answerkey", *_CLASS_NAMES),
    "context": ("context", "article", "passage", "story", *_TEXT_NAMES),
}
_USUAL_PAIRS = list(product(("question", "query", "claim"), ("sentence", "passage", "context", "evidence")))
_ENTITY_NAMES = {"spans", "entities", "ents", "ner_tags"}
# For each role, the option by which the user chooses its column: "text" stands for --text-column.
_OPTIONS = {
    **dict.fromkeys(("text", "tokens", "source", "context"), "text"),
    **dict.fromkeys(("label", "tags", "spans", "score", "answer", "target"), "label"),
    "text_pair": "pair",
    "group": "group",
}
_NAMES_OF_ANY_LABEL = {name for role, option in _OPTIONS.items() if option == "label" for name in USUAL_NAMES[role]}
LEVEL_SEPARATOR = " / "  # Between the parts of a label that comes from several columns, or from a taxonomy's path.
# In the scripts from Thai to Chinese, which have no spaces, two characters count as a word.
_WORD = re.compile("[\u0e00-\u9fff]{1,2}|[^\\s\u0e00-\u9fff]+")
_MOST_COLUMNS_SHOWN = 12
LONGEST_NAME_SHOWN = 40  # In characters.


class Fields(dict[str, Any]):
    """This row notes which of its fields are taken with `[]`, so that the others can be reported or kept."""

    __slots__ = ("taken",)  # A large table makes millions of these.

    def __init__(self, cells: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        dict.__init__(self, cells)
        self.taken: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.taken[name] = None
        return super().__getitem__(name)


class Repeated(list[Any]):
    """This list holds the cells of several columns that have one name. Only a set of labels can be read from them."""

    def __init__(self, name: str, keys: list[str], cells: list[Any]) -> None:
        super().__init__(cells)
        self.name = name
        self.keys_of_columns = keys

    def refusal(self, where: str) -> InputError:
        """Return the error for a reader that needs a single cell."""
        return InputError(
            f"{where}: two columns are called {self.name!r}. "
            f"Rename one, or choose it by its number: {' or '.join(self.keys_of_columns)}."
        )


class Record(NamedTuple):
    """A record is one row of a source, with where it came from."""

    where: str  # Its file and line, for messages.
    fields: Fields
    headers: Mapping[str, str] = {}  # The names of the user's own columns, as they were written.
    lines: tuple[str, ...] = ()  # A CoNLL-U sentence, as it was written.

    def other_columns(self) -> dict[str, Any]:
        """Return the cells that no reader has taken, under the user's names for their columns."""
        return {name: self.fields.get(key) for key, name in self.headers.items() if key not in self.fields.taken}

    def form_error(self, problem: str) -> FormError:
        """Return the error that shows this row."""
        row = {self.headers.get(key, key): value for key, value in self.fields.items()}
        return FormError(self.where, problem, json.dumps(row, ensure_ascii=False, default=str))

    @property
    def is_nested(self) -> bool:
        """Return whether a field holds an object or a list of lists, as in many tools' own formats."""
        for value in self.fields.values():
            if isinstance(value, dict):
                return True
            if isinstance(value, list) and any(isinstance(item, list) for item in value):
                return True
        return False


def column_key(name: object) -> str:
    """Return the key by which a header matches, whatever its case and surrounding spaces."""
    return " ".join(str(name).split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def word_count(cell: object) -> int:
    """Return roughly how many words a cell has, in any script."""
    if not isinstance(cell, str):
        return 0
    return len(_WORD.findall(cell))


def _column_keys(names: ColumnNames | None) -> list[str]:
    """Return the keys of the columns that an option names, which may be none, one or several."""
    if isinstance(names, str | int):
        return [column_key(names)]
    return [column_key(name) for name in names or ()]


@dataclass(frozen=True)
class Columns:
    """These options say how the user wants a source read, and collect what the readers have to say about it.

    Columns go by name or by number from 1; None means by the usual names.

    Attributes:
        skip_rows: How many rows below a table's header are not data.
        unlabeled_value: A label that counts as blank.
        documents: Each file is one text.
        group: The column whose equal values keep rows on one side of every split.
        needs_group: Whether a source must have that column.
        learnt: The `text`, `pair` and `label` columns that a model was trained on, for a source that has them.
        keeps_unlabelled: Rows without a label will serve as raw text.
        needs_labels: Whether a source of labelled examples must have some.
        keeps_records: Whether each of its examples can be traced to its record.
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
    needs_labels: bool = True
    keeps_records: bool = False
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
        """Return the character that `separator` stands for. A tab is hard to type in a shell."""
        return "\t" if self.separator in ("tab", "\\t") else self.separator

    def note(self, choice: str) -> None:
        """Add a reader's choice to the summary, once however often it is made."""
        self.notes[choice] = None

    def doubt(self, warning: str) -> None:
        """Keep a warning until the source has been read, once however often it is due."""
        self.doubts[warning] = None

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
        """Return the keys of the columns that the user gave for each option."""
        return {"text": _column_keys(self.text), "label": _column_keys(self.label), "pair": _column_keys(self.pair)}

    def chosen(self, role: str) -> str | None:
        """Return the first column that the user gave for a role, if any."""
        return self._chosen_by_role.get(role)

    @cached_property
    def _chosen_by_role(self) -> dict[str, str]:
        chosen = {role: self.named[option][0] for role, option in _OPTIONS.items() if self.named.get(option)}
        if self.group is not None:
            chosen["group"] = column_key(self.group)
        return chosen

    def candidates(self, role: str) -> tuple[str, ...]:
        """Return the names under which a role's column is looked for."""
        chosen = self.chosen(role)
        if chosen:
            return (chosen,)
        return USUAL_NAMES[role]

    def find(self, role: str, names: Collection[str], chosen: str | None = None) -> str | None:
        """Return the one of `names` that plays `role`, or None. `chosen` replaces the user's first choice."""
        chosen = chosen or self.chosen(role)
        if role == "text" and len(names) == 1:
            # Plain text and a lone column leave nothing to choose.
            [only_name] = names
            if only_name == "text" or not (chosen or only_name in USUAL_NAMES["label"]):
                return only_name
        if not chosen and _OPTIONS.get(role) == "label":
            chosen = next(iter(self._learnt_labels(names)), None)
        if chosen:
            found = _by_name_or_number(chosen, names)
            if found and _OPTIONS.get(role) == "text":
                self.applied.add("--text-column")
            return found
        for name in USUAL_NAMES[role]:
            if name in names:
                return name
        return None

    def require(self, role: str, record: Record, chosen: str | None = None) -> str:
        """Return the column of `record` that plays `role`. Raise if it has none, or two that could be the label."""
        chosen = chosen or self.chosen(role)
        name = self.find(role, record.fields, chosen)
        if name is None:
            raise _missing_column_error(role, record, chosen)
        is_guess = role == "label" and not chosen and name not in ("label", "labels")
        if is_guess and name not in self.learnt_columns("label"):
            _refuse_two(record, [usual for usual in TABLE_LABEL_NAMES if usual in record.fields], "label")
        return name

    def learnt_columns(self, option: str) -> list[str]:
        """Return the columns that were given for an option when the model was trained."""
        if not self.learnt:
            return []
        return self.learnt.get(option, [])

    def _learnt_labels(self, names: Collection[str]) -> list[str]:
        """Return the label columns that the model was trained on, if all of them are among `names`."""
        learnt = self.learnt_columns("label")
        if learnt and all(name in names for name in learnt):
            return learnt
        return []

    def label_columns(self, role: str, record: Record) -> list[str]:
        """Return the column that holds a row's label, or the several that hold its parts."""
        names = self.named["label"] or self._learnt_labels(record.fields)
        if len(names) > 1:
            return [self.require(role, record, name) for name in names]
        return [self.require(role, record)]

    def possible_label_columns(self, names: Collection[str]) -> list[str]:
        """Return those of `names` from which any task might read a label."""
        chosen = self.named["label"] or self._learnt_labels(names)
        if not chosen:
            return [name for name in names if name in _NAMES_OF_ANY_LABEL]
        found = [self.find("label", names, name) for name in chosen]
        return [name for name in found if name]

    def text_columns(self, record: Record) -> tuple[list[str], str | None]:
        """Return the columns whose texts are joined, and the column of the second text of a pair, if any."""
        if len(record.fields) == 1 and "text" in record.fields:
            names_another = self.chosen("text") not in (None, "text", "1")
            if names_another and "--text-column" not in self.applied:
                self.doubt("--text-column has no effect on plain text, or on a table whose only column is 'text'.")
            return ["text"], None
        named = self._named_or_learnt(record)
        pair: str | None
        if named["pair"]:
            pair = self.require("text_pair", record, named["pair"][0])
        else:
            pair = self.find("text_pair", record.fields)

        if named["text"]:
            texts = [self.require("text", record, name) for name in named["text"]]
        else:
            text, pair = self._usual_text_columns(record, pair)
            texts = [text]
        if pair in texts:
            return texts, None
        return texts, pair

    def _named_or_learnt(self, record: Record) -> Mapping[str, list[str]]:
        """Return the text columns that the user named, or else those of the model's training if `record` has them."""
        if not self.learnt or self.named["text"] or self.named["pair"]:
            return self.named
        learnt = [*self.learnt["text"], *self.learnt["pair"]]
        missing = [name for name in learnt if name not in record.fields]
        if not missing:
            return self.learnt
        if len(missing) < len(learnt):
            self.doubt(
                f"The model was trained on the columns {' and '.join(map(repr, learnt))}, "
                f"and {missing[0]!r} is missing. Name each with --text-column or --pair-column."
            )
        return self.named

    def _usual_text_columns(self, record: Record, pair: str | None) -> tuple[str, str | None]:
        """Return the columns of the text and of the second text by their usual names. `pair` is the second so far."""
        fields = record.fields
        if "text" in fields and pair != "text":
            return "text", pair
        if pair is None:
            for first, second in _USUAL_PAIRS:
                if first in fields and second in fields:
                    return first, second
        usual = [name for name in USUAL_NAMES["text"] if name in fields and name != pair]
        if not usual:
            return self.require("text", record), pair
        if pair is None:
            rivals = [name for name in usual[1:] if word_count(fields.get(name)) > 1]
            _refuse_two(record, [usual[0], *rivals], "text")
        return usual[0], pair


def _by_name_or_number(chosen: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that is called `chosen`, or else that has this number, counting from 1."""
    if chosen in names:
        return chosen
    if chosen.isdecimal() and 0 < int(chosen) <= len(names):
        return list(names)[int(chosen) - 1]
    return None


def _refuse_two(record: Record, names: list[str], option: str) -> None:
    """Raise if several columns could be the one that `option` chooses."""
    if len(names) > 1:
        raise InputError(
            f"{record.where}: either {names[0]!r} or {names[1]!r} could be the {option}. Choose with --{option}-column."
        )


def _missing_column_error(role: str, record: Record, chosen: str | None) -> InputError:
    """Return the error that lists a row's columns, and says how to point out the one for `role`."""
    headers = [record.headers.get(key, key) for key in list(record.fields)[:_MOST_COLUMNS_SHOWN]]
    present = ", ".join(repr(header[:LONGEST_NAME_SHOWN]) for header in headers)
    wanted = role
    if chosen:
        wanted = repr(chosen)
    problem = f"no {wanted} column among {present}"

    if role in _OPTIONS:
        fix = f"Name it with --{_OPTIONS[role]}-column, or give its number if the file has no header."
    else:
        fix = f"Call it one of: {', '.join(USUAL_NAMES[role])}."
    if role == "label" and not chosen and record.fields.keys() & _ENTITY_NAMES:
        fix += " To find named entities, add --task tagging."
    elif record.is_nested and not chosen:
        return record.form_error(problem)
    return InputError(f"{record.where}: {problem}. {fix}")
