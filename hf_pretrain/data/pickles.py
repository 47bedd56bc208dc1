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
_PICKLE_SIGNATURE = b"\x80"
_ZIP_SIGNATURE = b"PK\x03\x04"
# The first thing in a torch file from before the zip format.
_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_TORCH_MAGIC_WITHIN = 32  # In bytes.
_LOAD_ERRORS = (pickle.UnpicklingError, EOFError, RuntimeError, OSError, ValueError, IndexError, zipfile.BadZipFile)


class _FastcoreList:
    """This stands in for the list class that fastai keeps vocabularies and optimiser settings in."""

    items: list[Any]


class _DataUnpickler(pickle.Unpickler):
    """This unpickler refuses every class and function, except for fastai's list."""

    def find_class(self, module: str, name: str) -> type[_FastcoreList]:
        if f"{module}.{name}" == _FASTCORE_LIST:
            return _FastcoreList
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")


def is_pickle(path: Path) -> bool:
    """Return whether a file starts like a pickle, or like the zip archive in which torch saves one."""
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        start = file.read(len(_ZIP_SIGNATURE))
    return start.startswith((_PICKLE_SIGNATURE, _ZIP_SIGNATURE))


def read_pickle(path: Path) -> Any:
    """Return the tensors in a torch file, or the plain data in any other pickle."""
    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
        check_zip(path, content)
    try:
        return _load(content)
    except _LOAD_ERRORS as error:
        code = re.search(r"GLOBAL ([\w.]+)", str(error))
        if code:
            raise InputError(
                f"{path} is a pickle that carries code ({code[1]}), which is never run. Give plain weights and a "
                "plain list of words; a whole exported Learner cannot be read."
            ) from None
        raise InputError(f"{path} is truncated, or is not a pickle of plain data. Copy or save it again.") from None


def _load(content: io.BytesIO) -> Any:
    start = content.getvalue()[:_TORCH_MAGIC_WITHIN]
    is_torch_file = start.startswith(b"PK") or _TORCH_MAGIC in start
    if is_torch_file:
        with torch.serialization.safe_globals([(_FastcoreList, _FASTCORE_LIST)]):
            return torch.load(content, map_location="cpu", weights_only=True)
    data = _DataUnpickler(content).load()
    if isinstance(data, _FastcoreList):
        return data.items
    return data
