"""What the callbacks must heed when FSDP has sharded the model between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed, nn

from ..errors import InputError


def _sharded_modules(model: nn.Module) -> list[Any]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return []
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel  # These are slow to import.

    if any(isinstance(module, FullyShardedDataParallel) for module in model.modules()):
        raise InputError('This callback cannot serve FSDP1, which flattens the layers. Set fsdp_config={"version": 2}.')
    return [module for module in model.modules() if isinstance(module, FSDPModule)]


def is_sharded(model: nn.Module) -> bool:
    """Return whether the model is under FSDP2. FSDP1 is refused."""
    return bool(_sharded_modules(model))


def reshard(model: nn.Module) -> None:
    """Give the model back the parameters that the optimizer has. A pass without gradient leaves some gathered."""
    for module in _sharded_modules(model):
        module.reshard()


def settle_gradient_types(model: nn.Module) -> None:
    """Have FSDP choose each layer's type of gradient now. It does so once, and only for the layers that train.

    A layer that was frozen in the first pass would later get half-precision gradients for its float32 weights.
    """
    for root in _sharded_modules(model)[:1]:
        root._get_fsdp_state()._lazy_init()


def is_true_anywhere(value: bool, device: torch.device) -> bool:
    """Return whether `value` is true in any process. Every process must ask."""
    flag = torch.tensor(int(value), device=device)
    distributed.all_reduce(flag, distributed.ReduceOp.MAX)
    return bool(flag)


@contextmanager
def in_step(model: Any) -> Iterator[None]:
    """Let the processes call a sharded model in the block any number of times, though at least once.

    Each call gathers weights from all of them, so one that has finished repeats its last call until all have.
    """
    if not is_sharded(model):
        yield
        return
    last_call: dict[str, Any] = {}

    def announce(module: nn.Module, args: object, kwargs: dict[str, Any]) -> None:
        last_call.update(kwargs)
        is_true_anywhere(True, model.device)

    with model.register_forward_pre_hook(announce, prepend=True, with_kwargs=True):
        yield
    with torch.no_grad():
        while is_true_anywhere(False, model.device):
            model(**last_call)
    reshard(model)
