"""Progress bars and notices, always on standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_TERMINAL_UPDATE_SECONDS = 0.2
_LOG_FILE_UPDATE_SECONDS = 30


def is_first_process() -> bool:
    """Return whether this process is the one that prints.

    accelerate's own answer needs torch, and waits for the other processes to ask too.
    """
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def progress(items: Iterable[Any] | None, description: str, unit: str, **options: Any) -> tqdm:
    """Return a progress bar. Short work shows nothing, and a log file gets an update only twice a minute."""
    interval = _TERMINAL_UPDATE_SECONDS if sys.stderr.isatty() else _LOG_FILE_UPDATE_SECONDS
    options |= {"mininterval": interval, "maxinterval": 60, "delay": 1}
    return tqdm(items, description, unit=f" {unit}", file=sys.stderr, disable=not is_first_process(), **options)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the package's notices during the block, for work that is done again later."""
    logger = logging.getLogger("hf_pretrain")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
