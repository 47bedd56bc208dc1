"""Gives the linear layers of transformers' own models the products that ours have, in inference."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .linear import linear
from .onednn import prefers_onednn


class _OurProducts(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] = {}
    ) -> Any:
        if function is F.linear and not kwargs:
            return linear(*args)
        return function(*args, **(kwargs or {}))


def fastest_products(weight: Tensor) -> AbstractContextManager[object]:
    """Return a context in which `F.linear` goes to oneDNN, if that is the faster for weights such as this one."""
    if prefers_onednn(weight):
        return _OurProducts()
    return nullcontext()
