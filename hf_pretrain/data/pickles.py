"""Reads data from pickles without running any code that they name."""

import io
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from .._files import check_zip, open_bytes
from ..errors import InputError

_FASTCORE_LIST = "fastcore.foundation.L"
# The first thing in a torch file from before the zip format.
_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


class _FastcoreList:
    """Stands in for the list class that fastai keeps vocabularies and optimiser settings in."""

    items: list[Any]


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" == _FASTCORE_LIST:
            return _FastcoreList
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")


def is_pickle(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        return file.read(4).startswith((b"\x80", b"PK\x03\x04"))


def read_pickle(path: Path) -> Any:
    """Tensors in a torch file, or plain data in any other pickle."""
    with open_bytes(path) as file:
        check_zip(path, content := io.BytesIO(file.read()))
    try:
        if content.getvalue().startswith(b"PK") or _TORCH_MAGIC in content.getvalue()[:32]:
            with torch.serialization.safe_globals([(_FastcoreList, _FASTCORE_LIST)]):
                return torch.load(content, map_location="cpu", weights_only=True)
        data = _DataUnpickler(content).load()
        return data.items if isinstance(data, _FastcoreList) else data
    except (
        pickle.UnpicklingError,
        EOFError,
        RuntimeError,
        OSError,
        ValueError,
        IndexError,
        zipfile.BadZipFile,
    ) as error:
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"{path} is a pickle that carries code ({named[1]}), which is never run. Give plain weights and a "
                "plain list of words; a whole exported Learner cannot be read."
            ) from None
        raise InputError(f"{path} is truncated, or is not a pickle of plain data. Copy or save it again.") from None
