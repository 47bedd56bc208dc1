"""How a command calls the package's function of the same name. Nothing heavy loads before that call."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hf_pretrain

from .._progress import is_first_process
from .._text import visible
from .options import pairs
from .typos import check_for_typos

_OBJECTS_IN_A_BATCH = 50_000  # A collection within a batch of rows would walk through them, and free nothing.


def call(name: str, given: dict[str, Any], **changes: Any) -> Any:
    """Return what the function `name` gives for a command's options, and say where any result was saved.

    Args:
        given: The options as they were parsed.
        changes: Those that the function takes in another form.
    """
    arguments = given | changes
    arguments.pop("json", None)  # It only chooses how the results are printed.
    if "set" in arguments:
        arguments["set"] = pairs("--set", arguments["set"])
    check_for_typos(name, arguments)
    with _uncollected():
        function = getattr(hf_pretrain, name)
    quieten_transformers()
    if name == "predict":
        gc.set_threshold(_OBJECTS_IN_A_BATCH)
    result = function(**arguments)
    if isinstance(result, Path) and is_first_process() and not arguments.get("dry_run"):
        print(f"Saved {visible(str(result))}", file=sys.stderr)
    return result


@contextmanager
def _uncollected() -> Iterator[None]:
    """Keep the garbage collector from walking through all that the block imports, both now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def with_helpers() -> Iterator[bool]:
    """Yield whether this process is to run the command. Under a launcher, the others take some of its batches."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "MASTER_ADDR" not in os.environ:
        is_first = is_first_process()
        leave_launcher()
        yield is_first
        return
    with _uncollected():
        from ..models import registry  # noqa: F401 (registers the methods)
        from ..workflows.helping import leading

    with leading() as leads:
        leave_launcher()
        yield leads


def leave_launcher() -> None:
    """Make this process look like the only one, or accelerate would wait for the others."""
    for name in ("WORLD_SIZE", "LOCAL_RANK"):
        os.environ.pop(name, None)


def quieten_transformers() -> None:
    """Turn off transformers' bars for reading and writing one small file, which are noise. Downloads keep theirs."""
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    if not are_progress_bars_disabled():
        disable_progress_bar()
        enable_progress_bars()


class Location(os.PathLike[str]):
    """A value that names a file, a glob or a data set. Unlike a `Path`, it stays exactly as it was written."""

    def __init__(self, location: str) -> None:
        self._location = location

    def __fspath__(self) -> str:
        return self._location

    def __str__(self) -> str:
        return self._location


def as_locations(sources: list[str] | None) -> list[Location] | None:
    """Return each value marked as a location, so that a misspelt one cannot be taken for a text."""
    if sources is None:
        return None
    return [Location(source) for source in sources]
