"""Agreement between the processes of `torchrun` or `accelerate launch`."""

from collections.abc import Iterator
from contextlib import contextmanager

from accelerate import PartialState

from ..hub.loading import pick_device


def processes() -> PartialState:
    """Return Accelerate's view of this run's processes."""
    # Without `cpu`, each CPU process of a launcher would work on its own.
    return PartialState(cpu=pick_device(None) == "cpu")


@contextmanager
def writing() -> Iterator[bool]:
    """Yield whether this process is the one that writes. The others wait until it has finished."""
    processes().wait_for_everyone()
    yield processes().is_main_process
    processes().wait_for_everyone()
