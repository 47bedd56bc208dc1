"""GloVe's AdaGrad update, compiled for each length of vector.

A word's row is [w, b, 1] and its context row [u, 1, c], so that their product is the whole score. Each is followed by
AdaGrad's sums of squared gradients, and a step is gradient / sqrt(sum). So the sum that a column starts from sets its
learning rate, and a vast one holds the constants still.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..._compiling import compiled
from .counting_glove import Cells

Floats = NDArray[np.float32]
WORD, CONTEXT = range(2)
FIXED = 1e30
_LANES, _FAST = 8, ("fast",)
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)


def row_width(size: int) -> int:
    """Whole SIMD registers."""
    return -(-(size + 2) // _LANES) * _LANES


def _pointers(builder: Any, address: Any, width: Any) -> list[Any]:
    start = builder.inttoptr(address, _VECTOR.as_pointer())
    return [builder.gep(start, [ir.IntType(64)(index)]) for index in range(width.literal_value // _LANES)]


# These two take addresses and are unrolled. LLVM's own vectoriser would leave a scalar remainder, at a third the speed.
@intrinsic(prefer_literal=True)
def _product(typing: Any, first: Any, second: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [[builder.load(one, align=4) for one in _pointers(builder, row, width)] for row in arguments[:2]]
        parts = [builder.fmul(*pair, flags=_FAST) for pair in zip(*rows, strict=True)]
        while len(parts) > 1:
            parts = [*parts[2:], builder.fadd(*parts[:2], flags=_FAST)]
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        add_lanes = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{_LANES}f32")
        return builder.call(add_lanes, [ir.FloatType()(0), parts[0]], fastmath=_FAST)

    return types.float32(types.int64, types.int64, width), generate


@intrinsic(prefer_literal=True)
def _adagrad(typing: Any, first: Any, second: Any, to_sums: Any, slope: Any, scale: Any, width: Any) -> Any:
    """Each row's gradient is `slope` times the other row. Its sums lie `to_sums` bytes further on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        root = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{_LANES}f32"
        )
        lanes, zero = ir.VectorType(ir.IntType(32), _LANES)(None), ir.IntType(32)(0)
        slopes, scales = (
            builder.shuffle_vector(one := builder.insert_element(_VECTOR(None), value, zero), one, lanes)
            for value in arguments[3:5]
        )
        addresses = [*arguments[:2], *(builder.add(row, arguments[2]) for row in arguments[:2])]
        for places in zip(*(_pointers(builder, address, width) for address in addresses), strict=True):
            values = [builder.load(place, align=4) for place in places]
            for side in range(2):
                gradient, sums = builder.fmul(slopes, values[1 - side], flags=_FAST), values[2 + side]
                step = builder.fdiv(
                    builder.fmul(gradient, scales, flags=_FAST), builder.call(root, [sums], fastmath=_FAST), flags=_FAST
                )
                builder.store(builder.fsub(values[side], step, flags=_FAST), places[side], align=4)
                square = builder.fmul(gradient, gradient, flags=_FAST)
                builder.store(builder.fadd(sums, square, flags=_FAST), places[2 + side], align=4)

    return types.void(*[types.int64] * 3, types.float32, types.float32, width), generate


@cache
def build_kernel(width: int) -> Callable[..., tuple[float, int]]:
    @compiled(nogil=True, fastmath=True, error_model="numpy")
    def train(cells: Cells, rows: Floats, sums: Floats, x_max: float, alpha: float, scale: float) -> tuple[float, int]:
        """`rows` and `sums` are (words, 2, width). Returns the summed loss and the number of updates."""
        loss, updates, log_max = 0.0, 0, np.float32(np.log(x_max))
        start, to_sums = np.int64(rows.ctypes.data), np.int64(sums.ctypes.data) - np.int64(rows.ctypes.data)
        for cell in cells:
            target = np.log(cell.count)
            weight = np.exp(np.float32(alpha) * min(target - log_max, np.float32(0)))
            word, context = start + cell.word * 8 * width, start + cell.context * 8 * width
            # The mirror image has rows of its own, so the processor can work on both at once.
            error = _product(word, context + 4 * width, width) - target
            mirror_error = _product(context, word + 4 * width, width) - target
            _adagrad(word, context + 4 * width, to_sums, weight * error, np.float32(scale), width)
            loss += weight * error * error / 2
            updates += 1
            if word != context:
                _adagrad(context, word + 4 * width, to_sums, weight * mirror_error, np.float32(scale), width)
                loss += weight * mirror_error * mirror_error / 2
                updates += 1
        return loss, updates

    return train
