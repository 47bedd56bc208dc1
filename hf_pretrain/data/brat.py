"""brat's stand-off annotations: a `.txt` file for each document, and its spans in the `.ann` file beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from .._files import read_lines
from ..errors import FormError, InputError
from .records import Columns, Fields, Record

_ENTITY = re.compile(r"T\d+\t(?P<label>\S+) (?P<offsets>\d+ \d+(?:;\d+ \d+)*)(?:\t(?P<text>.*))?")


def _spans(path: Path, columns: Columns) -> Iterator[dict[str, object]]:
    for number, line in enumerate(read_lines(path, columns.encoding), 1):
        if not line.startswith("T"):
            if line.strip():
                columns.notes["without its relations, events, attributes and notes"] = None
            continue
        if (entity := _ENTITY.fullmatch(line.rstrip("\n"))) is None:
            raise FormError(f"{path}, line {number}", "this is not an id, a label with two offsets, and a text", line)
        parts = [pair.split() for pair in entity["offsets"].split(";")]
        if len(parts) > 1:
            columns.notes["each part of a discontinuous entity as a span of its own"] = None
        quoted = entity["text"] if len(parts) == 1 else None
        yield from ({"start": start, "end": end, "label": entity["label"], "text": quoted} for start, end in parts)


def read_brat(path: Path, columns: Columns) -> Record:
    """Return the document of either of its two files. One with no `.ann` file is not yet annotated."""
    document = path.with_suffix(".txt")
    annotations = path.with_suffix(".ann")
    if not document.exists():
        raise InputError(f"{path} has no text. Put {document.name} beside it.")
    columns.notes["a document in each file, as brat writes them"] = None
    text = "".join(read_lines(document, columns.encoding))
    spans = list(_spans(annotations, columns)) if annotations.exists() else None
    return Record(str(path), Fields({"text": text, "spans": spans}))
