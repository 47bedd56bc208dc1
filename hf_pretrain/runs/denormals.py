"""Numbers too small for float32's usual form, which make Intel's processors many times slower.

Training is full of them: an LSTM's gradient fades into them along a long text, and so do Adam's moments of a rare word.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_SOFT_PAUSE = 1  # This is OpenMP's `omp_pause_soft`.


def _is_flushing() -> bool:
    denormal = torch.tensor(1e-30, dtype=torch.float32) * 1e-10
    return bool(denormal == 0)


def _set_flushing(flushes: bool) -> None:
    torch.set_flush_denormal(flushes)
    if sys.platform != "linux":
        return
    # That holds for this thread alone. GNU OpenMP's workers copy it when they start, so they are made to start again.
    loaded_libraries = ctypes.CDLL(None)
    if hasattr(loaded_libraries, "omp_pause_resource_all"):
        loaded_libraries.omp_pause_resource_all(_SOFT_PAUSE)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Count denormal numbers as zero within the block."""
    was_flushing = _is_flushing()
    _set_flushing(True)
    try:
        yield
    finally:
        _set_flushing(was_flushing)
