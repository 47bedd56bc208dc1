"""GloVe's AdaGrad update, compiled for each length of vector.

A word's row is [w, b, 1] and its context row [u, 1, c], so that their product is the whole score. Each is followed by
AdaGrad's sums of squared gradients, and a step is gradient / sqrt(sum). So the sum that a column starts from sets its
learning rate, and a vast one holds the constants still.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..._compiling import compiled
from .counting_glove import Cells

Floats = NDArray[np.float32]
WORD, CONTEXT = range(2)
FIXED = 1e30  # The sum of squared gradients of a column that is to stay as it is.

_Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]
_EXTRA_COLUMNS = 2  # The bias and the constant.
_FLOAT_BYTES = 4
_LANES = 8
_FAST = ("fast",)
_ADDRESS = types.int64
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, _LANES)


def row_width(size: int) -> int:
    """Return the length of a row for vectors of this size, rounded up to whole SIMD registers."""
    return math.ceil((size + _EXTRA_COLUMNS) / _LANES) * _LANES


def _slice_pointers(builder: ir.IRBuilder, address: ir.Value, width: int) -> list[ir.Value]:
    """Return a pointer to each register's worth of the row at `address`."""
    start = builder.inttoptr(address, _VECTOR.as_pointer())
    return [builder.gep(start, [_INT64(index)]) for index in range(width // _LANES)]


def _load_slices(builder: ir.IRBuilder, pointers: Sequence[ir.Value]) -> list[ir.Value]:
    return [builder.load(pointer, align=_FLOAT_BYTES) for pointer in pointers]


def _broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return a vector with `value` in every lane."""
    in_first_lane = builder.insert_element(_VECTOR(None), value, _INT32(0))
    zeros = ir.VectorType(_INT32, _LANES)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, zeros)


# These two take addresses and are unrolled. LLVM's own vectoriser would leave a scalar remainder, at a third the speed.
@intrinsic(prefer_literal=True)
def _dot_product(typing: object, first: types.Type, second: types.Type, width: types.Literal) -> _Intrinsic:
    def generate(
        context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        first_at, second_at, _ = arguments
        first_slices = _load_slices(builder, _slice_pointers(builder, first_at, width.literal_value))
        second_slices = _load_slices(builder, _slice_pointers(builder, second_at, width.literal_value))
        terms = [builder.fmul(*pair, flags=_FAST) for pair in zip(first_slices, second_slices, strict=True)]
        while len(terms) > 1:
            pair_sum = builder.fadd(terms[0], terms[1], flags=_FAST)
            terms = [*terms[2:], pair_sum]
        add_lanes_type = ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR])
        add_lanes_name = f"llvm.vector.reduce.fadd.v{_LANES}f32"
        add_lanes = cgutils.get_or_insert_function(builder.module, add_lanes_type, add_lanes_name)
        return builder.call(add_lanes, [_FLOAT(0), terms[0]], fastmath=_FAST)

    return types.float32(_ADDRESS, _ADDRESS, width), generate


@intrinsic(prefer_literal=True)
def _adagrad(
    typing: object,
    first: types.Type,
    second: types.Type,
    to_sums: types.Type,
    slope: types.Type,
    scale: types.Type,
    width: types.Literal,
) -> _Intrinsic:
    """Update two rows. Each one's gradient is `slope` times the other, and its sums lie `to_sums` bytes further on."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        first_at, second_at, sums_offset, slope_value, scale_value, _ = arguments
        sqrt_type = ir.FunctionType(_VECTOR, [_VECTOR])
        sqrt = cgutils.get_or_insert_function(builder.module, sqrt_type, f"llvm.sqrt.v{_LANES}f32")
        slopes = _broadcast(builder, slope_value)
        scales = _broadcast(builder, scale_value)
        addresses = [first_at, second_at, builder.add(first_at, sums_offset), builder.add(second_at, sums_offset)]
        all_pointers = [_slice_pointers(builder, address, width.literal_value) for address in addresses]
        for pointers in zip(*all_pointers, strict=True):
            row_pointers = pointers[:2]
            sum_pointers = pointers[2:]
            rows = _load_slices(builder, row_pointers)
            sums = _load_slices(builder, sum_pointers)
            for side, other_side in ((0, 1), (1, 0)):
                gradient = builder.fmul(slopes, rows[other_side], flags=_FAST)
                scaled = builder.fmul(gradient, scales, flags=_FAST)
                root = builder.call(sqrt, [sums[side]], fastmath=_FAST)
                step = builder.fdiv(scaled, root, flags=_FAST)
                builder.store(builder.fsub(rows[side], step, flags=_FAST), row_pointers[side], align=_FLOAT_BYTES)
                square = builder.fmul(gradient, gradient, flags=_FAST)
                builder.store(builder.fadd(sums[side], square, flags=_FAST), sum_pointers[side], align=_FLOAT_BYTES)

    return types.void(_ADDRESS, _ADDRESS, types.int64, types.float32, types.float32, width), generate


@cache
def build_kernel(width: int) -> Callable[..., tuple[float, int]]:
    """Compile the training loop with the rows' width as a constant."""
    row_bytes = _FLOAT_BYTES * width
    word_bytes = 2 * row_bytes  # A word's row, then its context row.

    @compiled(nogil=True, fastmath=True, error_model="numpy")
    def train(cells: Cells, rows: Floats, sums: Floats, x_max: float, alpha: float, scale: float) -> tuple[float, int]:
        """Update `rows` and `sums`, which are (words, 2, width). Return the summed loss and the number of updates."""
        loss = 0.0
        n_updates = 0
        log_max = np.float32(np.log(x_max))
        rows_at = np.int64(rows.ctypes.data)
        to_sums = np.int64(sums.ctypes.data) - rows_at
        for cell in cells:
            target = np.log(cell.count)
            weight = np.exp(np.float32(alpha) * min(target - log_max, np.float32(0)))
            word_at = rows_at + cell.word * word_bytes
            context_at = rows_at + cell.context * word_bytes
            # The mirror image has rows of its own, so the processor can work on both at once.
            error = _dot_product(word_at, context_at + row_bytes, width) - target
            mirror_error = _dot_product(context_at, word_at + row_bytes, width) - target
            _adagrad(word_at, context_at + row_bytes, to_sums, weight * error, np.float32(scale), width)
            loss += weight * error * error / 2
            n_updates += 1
            if word_at != context_at:
                _adagrad(context_at, word_at + row_bytes, to_sums, weight * mirror_error, np.float32(scale), width)
                loss += weight * mirror_error * mirror_error / 2
                n_updates += 1
        return loss, n_updates

    return train
