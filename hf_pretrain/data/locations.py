"""What a string names: standard input, files, the two files of parallel text, or a Hub dataset."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._files import extension
from ..errors import InputError
from .formats import DATA_ENDINGS

_KNOWN_ENDINGS = (*DATA_ENDINGS, ".txt")
_HUB_ID = re.compile(r"(?P<path>\w[\w.-]*/\w[\w.-]*)(?::(?P<name>[^@]+))?(?:@(?P<split>[^@/]*))?(?:@(?P<revision>.+))?")
# A model's Hub id has no file extension.
_HUB_MODEL_ID = re.compile(r"(\w[\w.-]*/)?\w([\w-]|\.\d)*")
_LONGEST_PAIR_OF_PATHS = 8192  # In characters. A longer string is a text.


def is_stdin(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source) == "-"


def is_location(item: object) -> bool:
    """Return whether an item of a list names a file or a dataset. Any other string is a text."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_file_name = extension(Path(item)) in _KNOWN_ENDINGS and "\n" not in item
    if is_file_name or os.path.exists(item) or parallel_files(item):
        return True
    return _HUB_ID.fullmatch(item) is not None


def parallel_files(location: str) -> list[Path]:
    """Return the two files of `SOURCE_FILE,TARGET_FILE`, or an empty list for any other location."""
    if len(location) > _LONGEST_PAIR_OF_PATHS or os.path.exists(location):
        return []
    # Either path may hold commas of its own.
    for comma in re.finditer(",", location):
        source_file = Path(os.path.expanduser(location[: comma.start()]))
        target_file = Path(os.path.expanduser(location[comma.end() :]))
        if os.path.isfile(source_file) or os.path.isfile(target_file):
            return [source_file, target_file]
    return []


def match_hub_id(location: str) -> re.Match[str] | None:
    """Return the parts of `owner/name[:config][@split][@revision]`, or None if `location` is not a Hub dataset."""
    if os.path.exists(location) or extension(Path(location)) in _KNOWN_ENDINGS:
        return None
    return _HUB_ID.fullmatch(location)


def matching_files(path: Path) -> list[Path]:
    """Return the file at `path`, or else the files that it matches as a glob."""
    matches = [path]
    if not path.exists():
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
    return [match for match in matches if not match.is_dir()]


def refuse_missing_source(location: str) -> None:
    """Refuse a location that names nothing to read."""
    if is_stdin(location) or parallel_files(location) or match_hub_id(location):
        return
    path = Path(location).expanduser()
    if not (path.is_dir() or matching_files(path)):
        raise InputError(
            f"{location}: no such file or folder. Check the path. A Hub dataset is written owner/name, "
            "and in Python texts go in a list."
        )


def check_paths(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Return the paths that `convert` is given, and refuse any that is missing and cannot be a Hub id."""
    files = [Path(path).expanduser() for path in paths]
    if len(files) == 1 and _HUB_MODEL_ID.fullmatch(files[0].as_posix()):
        return files
    for file in files:
        if not file.exists():
            raise InputError(f"{file}: no such file. Check the path.")
    return files
