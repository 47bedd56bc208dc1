"""The mistyped paths and options that can be reported at once, before the seconds that importing torch takes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._files import check_ending
from ..data.locations import check_paths, refuse_missing_source
from ..data.records import Columns
from ..errors import InputError, suggestion
from ..hub.names import refuse_missing_folder
from .options import CHOICES, OUT_ENDINGS

_MODELS = ("model", "vectors", "encoder", "teacher", "student")
_KINDS_OF_VALUE = {"layers": "choice of layers", "quantize": "quantization"}  # Where an option's name is no noun.
_SOURCES = ("text", "train", "unlabeled", "validation", "test", "data", "warm_start")


def _check_values(arguments: Mapping[str, Any]) -> None:
    for name, choices in CHOICES.items():
        value = arguments.get(name)
        if value and value not in choices:
            kind = _KINDS_OF_VALUE.get(name, name)
            raise InputError(f"There is no {kind} {value!r}.{suggestion(value, choices)}")
    Columns(encoding=arguments.get("encoding"), separator=arguments.get("separator"))  # It checks them.


def check_for_typos(command: str, arguments: Mapping[str, object]) -> None:
    """Raise an error for a missing path, or for an option's value that no model, data or machine could make right."""
    _check_values(arguments)
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        paths = [item for item in items if isinstance(item, str | os.PathLike)]
        if name in ("paths", "recipe"):
            check_paths(paths)
        for path in paths:
            if name in _MODELS and command != "push":  # `push` takes no Hub id, and says so itself.
                refuse_missing_folder(path)
            elif name in _SOURCES:
                refuse_missing_source(os.fspath(path))
            elif name == "out" and command in OUT_ENDINGS:
                check_ending(Path(path), OUT_ENDINGS[command])
