"""Numba intrinsics for the kernel's inner loops, unrolled for one vector length and one number of output rows.

LLVM's own vectoriser reloads the input vector for every row and leaves a scalar remainder. These emit portable
vector instructions directly. Vectors are passed as addresses, which also avoids reference counting.

An intrinsic is called with its arguments' types, and returns its signature and a function that emits its code.
"""

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

FLOAT_BYTES = 4
ADDRESS_BYTES = 8

_Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]
_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOAT = ir.FloatType()
_ADDRESS = types.int64
_FAST = ("fast",)
_LANE_COUNTS = (8, 4, 2, 1)
_CACHE_LINE_BYTES = 64
_PREFETCH_OPTIONS = (_INT32(1), _INT32(3), _INT32(1))  # For writing, into every cache level, as data.


def _slices(size: int) -> Iterator[tuple[int, int]]:
    """Yield the (start, lanes) of slices that cover `size` floats, widest first."""
    start = 0
    for lanes in _LANE_COUNTS:
        while size - start >= lanes:
            yield start, lanes
            start += lanes


class _Emitter:
    """An emitter writes the LLVM instructions for operations on vectors of floats at given addresses."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def pointer(self, address: ir.Value, element: ir.Type, offset_bytes: int) -> ir.Value:
        moved = self.builder.add(address, _INT64(offset_bytes))
        return self.builder.inttoptr(moved, element.as_pointer())

    def advance(self, address: ir.Value, index: ir.Value, item_bytes: int) -> ir.Value:
        """Return the address of the item at `index`, which is known only at run time."""
        return self.builder.add(address, self.builder.mul(index, _INT64(item_bytes)))

    def load(self, address: ir.Value, start: int, lanes: int) -> ir.Value:
        pointer = self.pointer(address, ir.VectorType(_FLOAT, lanes), FLOAT_BYTES * start)
        return self.builder.load(pointer, align=FLOAT_BYTES)

    def store(self, value: ir.Value, address: ir.Value, start: int) -> None:
        pointer = self.pointer(address, value.type, FLOAT_BYTES * start)
        self.builder.store(value, pointer, align=FLOAT_BYTES)

    def load_address(self, table: ir.Value, index: int = 0) -> ir.Value:
        return self.builder.load(self.pointer(table, _INT64, ADDRESS_BYTES * index))

    def pick(self, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """Return a vector made of these lanes of `vector`."""
        indices = ir.VectorType(_INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector, indices)

    def multiply_add(self, first: ir.Value, second: ir.Value, total: ir.Value) -> ir.Value:
        product = self.builder.fmul(first, second, flags=_FAST)
        return self.builder.fadd(total, product, flags=_FAST)

    def fold(self, vector: ir.Value, lanes: int) -> ir.Value:
        """Add a vector's halves until `lanes` are left."""
        while vector.type.count > lanes:
            width = vector.type.count
            low = self.pick(vector, range(width // 2))
            high = self.pick(vector, range(width // 2, width))
            vector = self.builder.fadd(low, high, flags=_FAST)
        return vector


@intrinsic(prefer_literal=True)
def score_rows(
    typing: object, vector: types.Type, rows: types.Type, scores: types.Type, size: types.Literal, count: types.Literal
) -> _Intrinsic:
    """Set scores[k] = rows[k] . vector for k < count, where `rows` is a table of addresses."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        vector_at, rows_at, scores_at, _, _ = arguments
        emit = _Emitter(builder)
        row_addresses = [emit.load_address(rows_at, index) for index in range(count.literal_value)]
        totals: dict[int, ir.Value] = {}
        for start, lanes in _slices(size.literal_value):
            vector_slice = emit.load(vector_at, start, lanes)
            for index, row_at in enumerate(row_addresses):
                row_slice = emit.load(row_at, start, lanes)
                if start == 0:
                    totals[index] = builder.fmul(vector_slice, row_slice, flags=_FAST)
                else:
                    totals[index] = emit.multiply_add(vector_slice, row_slice, emit.fold(totals[index], lanes))
        for index, total in totals.items():
            emit.store(emit.fold(total, 1), scores_at, index)

    return types.void(_ADDRESS, _ADDRESS, _ADDRESS, size, count), generate


@intrinsic(prefer_literal=True)
def update_rows(
    typing: object,
    sources: types.Type,
    targets: types.Type,
    vectors: types.Type,
    rows: types.Type,
    steps: types.Type,
    size: types.Literal,
    count: types.Literal,
) -> _Intrinsic:
    """Add steps[v, k] * rows[k] to targets[v], and steps[v, k] * sources[v] to rows[k], for v < vectors and k < count.

    Each slice of the rows stays in registers while all the vectors pass, and is written once.
    """

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        sources_at, targets_at, n_vectors, rows_at, steps_at, _, _ = arguments
        emit = _Emitter(builder)
        row_addresses = [emit.load_address(rows_at, index) for index in range(count.literal_value)]
        for start, lanes in _slices(size.literal_value):
            slice_type = ir.VectorType(_FLOAT, lanes)
            row_slices = [emit.load(row_at, start, lanes) for row_at in row_addresses]
            row_changes = [cgutils.alloca_once(builder, slice_type) for _ in row_slices]
            for change in row_changes:
                builder.store(slice_type(None), change)  # Zeros.
            with cgutils.for_range(builder, n_vectors) as loop:
                source_at = emit.load_address(emit.advance(sources_at, loop.index, ADDRESS_BYTES))
                target_at = emit.load_address(emit.advance(targets_at, loop.index, ADDRESS_BYTES))
                vector_steps_at = emit.advance(steps_at, loop.index, FLOAT_BYTES * len(row_addresses))
                source_slice = emit.load(source_at, start, lanes)
                target_slice = emit.load(target_at, start, lanes)
                for index, (row_slice, change) in enumerate(zip(row_slices, row_changes, strict=True)):
                    step = emit.pick(emit.load(vector_steps_at, index, 1), [0] * lanes)
                    target_slice = emit.multiply_add(step, row_slice, target_slice)
                    builder.store(emit.multiply_add(step, source_slice, builder.load(change)), change)
                emit.store(target_slice, target_at, start)
            for row_at, change in zip(row_addresses, row_changes, strict=True):
                # Loaded again, because a noise word drawn twice must get both updates.
                row_slice = emit.load(row_at, start, lanes)
                emit.store(builder.fadd(row_slice, builder.load(change)), row_at, start)

    return types.void(_ADDRESS, _ADDRESS, types.int64, _ADDRESS, _ADDRESS, size, count), generate


@intrinsic(prefer_literal=True)
def add_vector(typing: object, target: types.Type, source: types.Type, size: types.Literal) -> _Intrinsic:
    """Add the vector at `source` to the one at `target`."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        target_at, source_at, _ = arguments
        emit = _Emitter(builder)
        for start, lanes in _slices(size.literal_value):
            target_slice = emit.load(target_at, start, lanes)
            source_slice = emit.load(source_at, start, lanes)
            emit.store(builder.fadd(target_slice, source_slice), target_at, start)

    return types.void(_ADDRESS, _ADDRESS, size), generate


@intrinsic(prefer_literal=True)
def mean_of_vectors(
    typing: object, target: types.Type, sources: types.Type, vectors: types.Type, size: types.Literal
) -> _Intrinsic:
    """Set the vector at `target` to the mean of sources[v] for v < vectors. The sums stay in registers."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        target_at, sources_at, n_vectors, _ = arguments
        emit = _Emitter(builder)
        slices = list(_slices(size.literal_value))
        totals = [cgutils.alloca_once(builder, ir.VectorType(_FLOAT, lanes), zfill=True) for _, lanes in slices]
        with cgutils.for_range(builder, n_vectors) as loop:
            source_at = emit.load_address(emit.advance(sources_at, loop.index, ADDRESS_BYTES))
            for (start, lanes), total in zip(slices, totals, strict=True):
                builder.store(builder.fadd(builder.load(total), emit.load(source_at, start, lanes)), total)
        share = builder.fdiv(_FLOAT(1), builder.sitofp(n_vectors, _FLOAT))
        shares = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), share, _INT32(0))
        for (start, lanes), total in zip(slices, totals, strict=True):
            emit.store(builder.fmul(builder.load(total), emit.pick(shares, [0] * lanes)), target_at, start)

    return types.void(_ADDRESS, _ADDRESS, types.int64, size), generate


@intrinsic(prefer_literal=True)
def prefetch_vector(typing: object, address: types.Type, size: types.Literal) -> _Intrinsic:
    """Start moving a vector into the cache."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        vector_at, _ = arguments
        emit = _Emitter(builder)
        prefetch_type = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")
        for offset in range(0, FLOAT_BYTES * size.literal_value, _CACHE_LINE_BYTES):
            builder.call(prefetch, [emit.pointer(vector_at, _BYTE, offset), *_PREFETCH_OPTIONS])

    return types.void(_ADDRESS, size), generate


@intrinsic
def borrowed(typing: object, arrays: types.BaseTuple) -> _Intrinsic:
    """Return views of a tuple of arrays that count no references. The caller has to keep the arrays alive."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        views = []
        for array_type, array in zip(arrays, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            view = context.make_array(array_type)(context, builder, array)
            view.meminfo = cgutils.get_null_value(view.meminfo.type)
            views.append(view._getvalue())
        return context.make_tuple(builder, arrays, views)

    return arrays(arrays), generate


@intrinsic
def keep_alive(typing: object, arrays: types.BaseTuple) -> _Intrinsic:
    """Do nothing but use the arrays by name, since numba frees an array after its last such use."""

    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        pass

    return types.void(arrays), generate
