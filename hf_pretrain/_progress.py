"""Progress bars, always on standard error. All long work has one, so they also keep a time limit."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from ._processes import is_main

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """Work under `time_limit` has overrun."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTime


class _Bar(tqdm):
    def update(self, n: float | None = 1) -> bool | None:
        check_time()
        return super().update(n)


def progress(items: Iterable[Any] | None, description: str, unit: str, **options: Any) -> tqdm:
    """Short work shows nothing, and a log file gets an update only twice a minute."""
    check_time()
    interval = 0.2 if sys.stderr.isatty() else 30
    options |= {"file": sys.stderr, "mininterval": interval, "maxinterval": 60, "delay": 1, "disable": not is_main()}
    return _Bar(items, description, unit=f" {unit}", **options)
