"""Agreement between the processes of `torchrun` or `accelerate launch`. With one process, all of it does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main() -> bool:
    return process_count() == 1 or int(os.environ.get("RANK", 0)) == 0


def gathered(value: T) -> list[T]:
    """Every process's `value`, the main one's first. All of them wait here."""
    if process_count() == 1:
        return [value]
    import torch
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
    values: list[Any] = [None] * process_count()
    torch.distributed.all_gather_object(values, value)
    return values


@contextmanager
def writing() -> Iterator[bool]:
    """Gives whether this process is the one that writes. The others wait until it has finished."""
    gathered(None)
    yield is_main()
    gathered(None)
