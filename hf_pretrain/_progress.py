"""Progress bars and notices, always on standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


def is_first_process() -> bool:
    """For printing. accelerate's own answer needs torch, and waits for the other processes to ask too."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def progress(items: Iterable[Any] | None, description: str, unit: str, **options: Any) -> tqdm:
    """Short work shows nothing, and a log file gets an update only twice a minute."""
    options |= {"mininterval": 0.2 if sys.stderr.isatty() else 30, "maxinterval": 60, "delay": 1}
    return tqdm(items, description, unit=f" {unit}", file=sys.stderr, disable=not is_first_process(), **options)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the notices of work that is done again later."""
    level = (logger := logging.getLogger("hf_pretrain")).level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
