"""What can be told of a model's name without opening it, and so without torch."""

import os
from pathlib import Path

from ..errors import InputError

_HUB_ID_PARTS = 2  # owner/name


def refuse_missing_folder(name: str | os.PathLike[str]) -> None:
    """Refuse a name that is neither a path on this machine nor a possible Hub id."""
    path = Path(name)
    cannot_be_on_hub = path.is_absolute() or str(name).startswith(".") or len(path.parts) > _HUB_ID_PARTS
    if cannot_be_on_hub and not path.exists():
        raise InputError(f"{name}: no such folder. Check the path.")
