"""brat's stand-off annotations: a `.txt` file for each document, and its spans in the `.ann` file beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from .._files import read_lines
from ..errors import FormError, InputError
from .records import Columns, Fields, Record

_ENTITY = re.compile(r"T\d+\t(?P<label>\S+) (?P<offsets>\d+ \d+(?:;\d+ \d+)*)(?:\t(?P<text>.*))?")


def read_brat(path: Path, columns: Columns) -> Record:
    """Return the document of either of its two files. One with no `.ann` file is not yet annotated."""
    document = path.with_suffix(".txt")
    annotations = path.with_suffix(".ann")
    if not document.exists():
        raise InputError(f"{path} has no text. Put {document.name} beside it.")
    columns.note("a document in each file, as brat writes them")
    text = "".join(read_lines(document, columns.encoding))
    spans = None
    if annotations.exists():
        spans = list(_read_spans(annotations, columns))
    return Record(str(path), Fields({"text": text, "spans": spans}))


def _read_spans(path: Path, columns: Columns) -> Iterator[dict[str, object]]:
    """Yield the spans of the entities in an `.ann` file, which are the lines whose id starts with T."""
    for number, line in enumerate(read_lines(path, columns.encoding), 1):
        if not line.strip():
            continue
        if not line.startswith("T"):
            columns.note("without its relations, events, attributes and notes")
            continue
        entity = _ENTITY.fullmatch(line.rstrip("\n"))
        if entity is None:
            raise FormError(f"{path}, line {number}", "this is not an id, a label with two offsets, and a text", line)
        parts = entity["offsets"].split(";")
        quoted = entity["text"]
        if len(parts) > 1:
            columns.note("each part of a discontinuous entity as a span of its own")
            quoted = None  # The line quotes all the parts together.
        for part in parts:
            start, end = part.split()
            yield {"start": start, "end": end, "label": entity["label"], "text": quoted}
