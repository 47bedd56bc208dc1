"""The rows that `review` writes, as a table for people or as spans for their annotation tools."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._files import replacing
from .examples import Example, texts_of
from .records import USUAL_NAMES, Record, column_key
from .result_tables import write_workbook
from .writing import json_line, write_results

ReviewRow = dict[str, Any]

_OWN_COLUMNS = ("label", "suggestion", "reason")
_ANNOTATION_COLUMNS = {*USUAL_NAMES["tokens"], *USUAL_NAMES["tags"], *USUAL_NAMES["spans"], *USUAL_NAMES["text"]}
_TOOLS_COLUMNS = {*_OWN_COLUMNS, "data", "predictions", "annotations"}


def _cells(record: Record) -> dict[str, Any]:
    return {name: record.fields.get(key) for key, name in record.headers.items()}


def table_row(example: Example, record: Record, suggestion: object, reason: str) -> ReviewRow:
    """Return the input's own cells, a blank `label`, the suggestion and the reason. Any label is `input_label`."""
    row = {}
    if "text" in record.fields and "text" not in record.headers:  # It is a line, or a whole file.
        row["text"] = example["text"]
    for name, cell in _cells(record).items():
        if column_key(name) not in _OWN_COLUMNS:
            row[name] = cell
    label = example.get("label", example.get("labels"))
    if label is not None:
        row["input_label"] = _as_cell(label)
    return row | {"label": None, "suggestion": _as_cell(suggestion), "reason": reason}


def _as_cell(labels: object) -> object:
    """Return several labels in the form that reads back from one cell, and one as it is."""
    return ";".join(labels) if isinstance(labels, list) else labels


def _in_utf16(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le")) // len("a".encode("utf-16-le"))


def span_row(example: Example, record: Record, entities: Sequence[Mapping[str, Any]], reason: str) -> ReviewRow:
    """Return one row for two tools. doccano reads `text` and `label`, and Label Studio `data` and `predictions`."""
    text = " ".join(texts_of(example))
    # doccano counts UTF-16 units, and Label Studio characters.
    spans = [[_in_utf16(text, one["start"]), _in_utf16(text, one["end"]), one["label"]] for one in entities]
    results = []
    for one in entities:
        value = {"start": one["start"], "end": one["end"], "text": one["text"], "labels": [one["label"]]}
        results.append({"from_name": "label", "to_name": "text", "type": "labels", "value": value})
    left_out = _ANNOTATION_COLUMNS | _TOOLS_COLUMNS
    others = {name: cell for name, cell in _cells(record).items() if column_key(name) not in left_out}
    about = {"suggestion": [list(span) for span in spans], "reason": reason}
    for_label_studio = {"data": {"text": text} | others | about, "predictions": [{"result": results}]}
    return {"text": text} | others | {"label": spans} | about | for_label_studio


def with_same_columns(rows: list[ReviewRow]) -> list[ReviewRow]:
    """Return a table's rows, each with the columns of them all, and with those for the person last."""
    names = dict.fromkeys(name for row in rows for name in row if name not in _OWN_COLUMNS)
    return [{name: row.get(name) for name in (*names, *_OWN_COLUMNS)} for row in rows]


def write_review(rows: list[ReviewRow], path: Path, labels: list[str]) -> None:
    """Write the rows in the format that the extension chooses. A workbook offers `labels` in a drop-down list."""
    suffix = path.suffix.lower()
    if suffix not in (".xlsx", ".json"):
        write_results(rows, path)
        return
    with replacing(path) as partial_path:
        if suffix == ".xlsx":
            write_workbook(rows, partial_path, choices={"label": labels})
        else:
            partial_path.write_text(json_line(rows), "utf-8")
