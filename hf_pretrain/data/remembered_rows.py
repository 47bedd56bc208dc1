"""The rows that a model was trained on after a review, by which the next `review` asks for none of them again.

The file stays in the model's folder, and is never uploaded: a hash shows whether a guessed text was among them.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from .copies import text_key
from .examples import Example
from .fingerprints import fingerprint
from .reviewed import CHECKED

FILE = ".reviewed_rows.json"
_KEPT_FIELDS = ("label", "labels", CHECKED)


def row_hash(example: Example) -> str:
    return fingerprint([text_key(example)])


def remember_rows(examples: Iterable[Example], folder: Path) -> None:
    rows = {row_hash(example): {key: example[key] for key in _KEPT_FIELDS if key in example} for example in examples}
    (folder / FILE).write_text(json.dumps(rows), "utf-8")


def remembered_rows(folder: Path) -> dict[str, Example]:
    """Return what is known of each row, by its `row_hash`. Of a tagger's rows, that is nothing."""
    path = folder / FILE
    return json.loads(path.read_text("utf-8")) if path.is_file() else {}
