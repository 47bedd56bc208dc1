"""Agreement between the processes of `torchrun` or `accelerate launch`."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import PartialState


def processes() -> PartialState:
    # Without `cpu`, each CPU process of a launcher would work on its own.
    return PartialState(cpu=not torch.accelerator.is_available())


@contextmanager
def writing() -> Iterator[bool]:
    """Gives whether this process is the one that writes. The others wait until it has finished."""
    processes().wait_for_everyone()
    yield processes().is_main_process
    processes().wait_for_everyone()
