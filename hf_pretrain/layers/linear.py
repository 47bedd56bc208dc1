"""Linear layers whose products the installed package may speed up. A checkpoint's own copy is plain torch."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F


class Products:
    """How `linear` multiplies. `onednn.py` puts a faster one in `Linear.products`."""

    def once(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(inputs, weight, bias)

    def for_many_calls(self, layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        return layer


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as `F.linear`, to rounding."""
    return Linear.products.once(inputs, weight, bias)


class Linear(nn.Linear):
    products = Products()

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def for_many_calls(layer: nn.Module) -> Callable[[Tensor], Tensor]:
    """`layer` for the steps of a recurrence. One that an adapter has wrapped is called as it is."""
    return Linear.products.for_many_calls(layer) if type(layer) is Linear else layer
