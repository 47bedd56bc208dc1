"""The mistyped paths and options that can be reported at once, before the seconds that importing torch takes."""

import os
from collections.abc import Mapping

from ..data.locations import check_paths, refuse_missing_source
from ..errors import InputError, suggestion
from ..hub.names import refuse_missing_folder
from .options import SIZES

_MODELS = ("model", "vectors")
_SOURCES = ("text", "train", "unlabeled", "validation", "test", "data", "warm_start")


def check_for_typos(command: str, arguments: Mapping[str, object]) -> None:
    """Raise the error that the command's function would raise for a missing path or an unknown size."""
    size = arguments.get("size") or SIZES[0]
    if size not in SIZES:
        raise InputError(f"There is no size {size!r}.{suggestion(str(size), SIZES)}")
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        paths = [item for item in items if isinstance(item, str | os.PathLike)]
        if name == "paths":
            check_paths(paths)
        for path in paths:
            if name in _MODELS and command != "push":  # `push` takes no Hub id, and says so itself.
                refuse_missing_folder(path)
            elif name in _SOURCES:
                refuse_missing_source(os.fspath(path))
