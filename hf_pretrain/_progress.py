"""Progress bars, always on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from ._processes import is_main


def progress(items: Iterable[Any] | None, description: str, unit: str, **options: Any) -> tqdm:
    """Short work shows nothing, and a log file gets an update only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    options["disable"] = not is_main()
    return tqdm(
        items, description, unit=f" {unit}", file=sys.stderr, mininterval=interval, maxinterval=60, delay=1, **options
    )
