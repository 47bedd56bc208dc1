"""Numba intrinsics for the kernel's inner loops, unrolled for one vector length and one number of output rows.

LLVM's own vectoriser reloads the input vector for every row and leaves a scalar remainder. These emit portable
vector instructions directly. Vectors are passed as addresses, which also avoids reference counting.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FAST = ("fast",)
_CACHE_LINE = 64


def _slices(size: int) -> Iterator[tuple[int, int]]:
    """(start, lanes) pieces that cover `size` floats, widest first."""
    start = 0
    for lanes in (8, 4, 2, 1):
        while size - start >= lanes:
            yield start, lanes
            start += lanes


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def pointer(self, address: Any, element: Any, offset_bytes: int) -> Any:
        return self.builder.inttoptr(self.builder.add(address, _INT64(offset_bytes)), element.as_pointer())

    def load(self, address: Any, start: int, lanes: int) -> Any:
        return self.builder.load(self.pointer(address, ir.VectorType(_FLOAT, lanes), 4 * start), align=4)

    def store(self, value: Any, address: Any, start: int) -> None:
        self.builder.store(value, self.pointer(address, value.type, 4 * start), align=4)

    def addresses(self, table: Any, count: int) -> list[Any]:
        return [self.builder.load(self.pointer(table, _INT64, 8 * index)) for index in range(count)]

    def pick(self, vector: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))

    def multiply_add(self, first: Any, second: Any, total: Any) -> Any:
        product = self.builder.fmul(first, second, flags=_FAST)
        return product if total is None else self.builder.fadd(total, product, flags=_FAST)

    def fold(self, vector: Any, lanes: int) -> Any:
        """Add a vector's halves until `lanes` are left."""
        while (width := vector.type.count) > lanes:
            halves = self.pick(vector, list(range(width // 2))), self.pick(vector, list(range(width // 2, width)))
            vector = self.builder.fadd(*halves, flags=_FAST)
        return vector


@intrinsic(prefer_literal=True)
def score_rows(typing: Any, vector: Any, rows: Any, scores: Any, size: Any, count: Any) -> Any:
    """scores[k] = rows[k] . vector for k < count, where `rows` is a table of addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(builder)
        addresses = emit.addresses(arguments[1], count.literal_value)
        totals: list[Any] = [None] * len(addresses)
        for start, lanes in _slices(size.literal_value):
            piece = emit.load(arguments[0], start, lanes)
            totals = [
                emit.multiply_add(piece, emit.load(row, start, lanes), total and emit.fold(total, lanes))
                for row, total in zip(addresses, totals, strict=True)
            ]
        for index, total in enumerate(totals):
            emit.store(emit.fold(total, 1), arguments[2], index)

    return types.void(types.int64, types.int64, types.int64, size, count), generate


@intrinsic(prefer_literal=True)
def update_rows(
    typing: Any, sources: Any, targets: Any, vectors: Any, rows: Any, steps: Any, size: Any, count: Any
) -> Any:
    """For v < vectors and k < count: targets[v] += steps[v, k] * rows[k] and rows[k] += steps[v, k] * sources[v].

    Each slice of the rows stays in registers while all the vectors pass, and is written once.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(builder)
        addresses = emit.addresses(arguments[3], count.literal_value)
        for start, lanes in _slices(size.literal_value):
            pieces = [emit.load(row, start, lanes) for row in addresses]
            changes = [cgutils.alloca_once(builder, piece.type) for piece in pieces]
            for change in changes:
                builder.store(ir.VectorType(_FLOAT, lanes)(None), change)
            with cgutils.for_range(builder, arguments[2]) as loop:
                source, target = (
                    emit.addresses(builder.add(table, builder.mul(loop.index, _INT64(8))), 1)[0]
                    for table in arguments[:2]
                )
                own_steps = builder.add(arguments[4], builder.mul(loop.index, _INT64(4 * len(addresses))))
                vector, total = emit.load(source, start, lanes), emit.load(target, start, lanes)
                for index, (piece, change) in enumerate(zip(pieces, changes, strict=True)):
                    step = emit.pick(emit.load(own_steps, index, 1), [0] * lanes)
                    total = emit.multiply_add(step, piece, total)
                    builder.store(emit.multiply_add(step, vector, builder.load(change)), change)
                emit.store(total, target, start)
            # Loaded again, because a noise word drawn twice must get both updates.
            for row, change in zip(addresses, changes, strict=True):
                emit.store(builder.fadd(emit.load(row, start, lanes), builder.load(change)), row, start)

    return types.void(*[types.int64] * 5, size, count), generate


@intrinsic(prefer_literal=True)
def add_vector(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """target += source."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(builder)
        for start, lanes in _slices(size.literal_value):
            emit.store(builder.fadd(*(emit.load(side, start, lanes) for side in arguments[:2])), arguments[0], start)

    return types.void(types.int64, types.int64, size), generate


@intrinsic(prefer_literal=True)
def prefetch_vector(typing: Any, address: Any, size: Any) -> Any:
    """Start moving a vector into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8)
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, 4 * size.literal_value, _CACHE_LINE):
            # For writing, into every cache level, as data.
            builder.call(prefetch, [_Emitter(builder).pointer(arguments[0], byte, offset), *map(_INT32, (1, 3, 1))])

    return types.void(types.int64, size), generate
