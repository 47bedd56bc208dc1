"""Numbers too small for float32's usual form, which make Intel's processors many times slower.

Training is full of them: an LSTM's gradient fades into them along a long text, and so do Adam's moments of a rare word.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_SOFT_PAUSE = 1


def _set_flushing(flushes: bool) -> None:
    torch.set_flush_denormal(flushes)
    # That holds for this thread alone. GNU OpenMP's workers copy it when they start, so they are made to start again.
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Counts them as zero within the block."""
    was_flushing = not torch.tensor(1e-30, dtype=torch.float32) * 1e-10
    _set_flushing(True)
    try:
        yield
    finally:
        _set_flushing(was_flushing)
