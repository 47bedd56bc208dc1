"""Products that reach the CPU's peak. This leans on torch's private operators, so no checkpoint carries it.

Torch gives float32 products to MKL, which on some processors runs at under half speed. It also ships oneDNN. The two
are timed once, and if oneDNN is clearly the faster, large products go to it. `torch.backends.mkldnn.enabled = False`
switches that off.
"""

import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .linear import Products, linear

# oneDNN compiles a kernel for each new shape, which only a product of this many multiplications repays.
_LEAST_WORK = 1 << 23
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and all(
    hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
)
_TIMED_SIZE = 384  # The side of the square matrices that are timed.
_TIMINGS = 6
_ROUNDS = 3
# oneDNN's gradients need transposed copies. The margin also keeps the choice, and so the rounding, alike in each run.
_LEAST_SPEED_UP = 1.3


def _suits_onednn(weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and type(weight) in (Tensor, nn.Parameter)
        and weight.is_cpu
        and weight.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling() or torch.jit.is_tracing())
    )


def _is_large(inputs: Tensor, weight: Tensor) -> bool:
    return inputs.dim() > 1 and inputs.numel() * len(weight) >= _LEAST_WORK


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _least_seconds(multiply: Callable[[Tensor, Tensor, None], Tensor]) -> float:
    """Return the time of the quickest of several products in a row, one of which a busy machine will not interrupt."""
    matrix = torch.ones(_TIMED_SIZE, _TIMED_SIZE, dtype=torch.float32, device="cpu")
    once = partial(multiply, matrix, matrix, None)
    return min(timeit.repeat(once, timer=time.perf_counter, repeat=_TIMINGS, number=1))


@cache
def _mkl_is_slow() -> bool:
    """Return whether oneDNN multiplies clearly faster here."""
    rounds = [(_least_seconds(F.linear), _least_seconds(_product)) for _ in range(_ROUNDS)]
    mkl, onednn = map(min, zip(*rounds, strict=True))
    return mkl > _LEAST_SPEED_UP * onednn


def prefers_onednn(weight: Tensor) -> bool:
    """Return whether large products with this weight go to oneDNN."""
    return _suits_onednn(weight) and _mkl_is_slow()


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        # Other strides would get oneDNN's slow reference kernel.
        is_dense = weight.is_contiguous() or weight.T.is_contiguous()
        return _product(inputs, weight if is_dense else weight.contiguous(), bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), wanted = context.saved_tensors, context.needs_input_grad
        rows = gradients[0].reshape(-1, len(weight))
        return (
            linear(rows, weight.T).view_as(inputs) if wanted[0] else None,
            linear(rows.T, inputs.reshape(len(rows), -1).T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class OneDnnProducts(Products):
    def once(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if _suits_onednn(weight) and _is_large(inputs, weight) and _mkl_is_slow():
            return _OneDnnLinear.apply(inputs, weight, bias)
        return F.linear(inputs, weight, bias)

    def for_many_calls(self, layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        """In inference a large matrix is laid out for the CPU just once."""
        if torch.is_grad_enabled() or layer.weight.numel() < _LEAST_WORK // 64 or not _suits_onednn(layer.weight):
            return layer
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 256)
        return lambda inputs: _product(inputs, packed, layer.bias)
