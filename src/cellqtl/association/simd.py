"""SIMD vectors for kernels, which stay in the processor's registers.

A tile is 256 consecutive bytes of an array: 128 int16, 64 float32 or 32 float64. The operations on tiles are LLVM's
vector instructions, which it splits into whatever registers the machine has. Only kernels can call them. Their
arguments here are numba's types of the values, and neither numba nor llvmlite has type stubs.
"""

from collections.abc import Callable, Sequence
from math import ceil, prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

TILE_BYTES = 256
_CACHE_LINE = 64

Lowering = tuple[Any, Callable[..., Any]]
"""What numba asks of an intrinsic: its signature, and a function that writes its LLVM instructions."""


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array that starts on a cache line. A tile that straddles two lines takes twice the loads."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    zeros = aligned_empty(shape, dtype)
    zeros.fill(0)
    return zeros


def tiled(matrix: np.ndarray, dtype: type) -> np.ndarray:
    """The matrix cut into strips of columns that are one tile wide, padded with zeros: strips x rows x tile width."""
    width = TILE_BYTES // np.dtype(dtype).itemsize
    strips = aligned_zeros((ceil(matrix.shape[1] / width), len(matrix), width), dtype)
    for number, strip in enumerate(strips):
        columns = matrix[:, number * width : (number + 1) * width]
        strip[:, : columns.shape[1]] = columns
    return strips


class Tile(types.Type):
    """numba's type of a tile of `count` elements."""

    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype = dtype
        self.count = count or TILE_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Tile({dtype}, {self.count})")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.VectorType(manager.lookup(tile.dtype).get_value_type(), tile.count))


def _address(context: Any, builder: Any, array_type: Any, place: Sequence[Any], vector: Any) -> Any:
    """A pointer to a tile, from an array and a flat index."""
    array, index = place
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    """A vector of `count` copies of the scalar."""
    index = ir.IntType(32)
    single = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(single, single, ir.VectorType(index, count)(None))


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature.args[0], arguments[:2], vector), align=1)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Lowering:
    """The tile that starts at a flat index of a contiguous array. Bounds are not checked."""
    return Tile(array.dtype)(array, types.intp), _lower_load


@intrinsic
def load_like(_: Any, array: Any, index: Any, other: Any) -> Lowering:
    """The tile that starts at a flat index of a contiguous array, with as many elements as the `other` tile."""
    return Tile(array.dtype, other.count)(array, types.intp, other), _lower_load


@intrinsic
def as_floats(_: Any, tile: Any) -> Lowering:
    """An integer tile converted to float32."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(signature.return_type))

    return Tile(types.float32, tile.count)(tile), lower


@intrinsic
def store(_: Any, array: Any, index: Any, tile: Any) -> Lowering:
    """Write a tile at a flat index of a contiguous array. Bounds are not checked."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *place, value = arguments
        builder.store(value, _address(context, builder, array, place, value.type), align=1)

    return types.void(array, types.intp, Tile(array.dtype)), lower


@intrinsic
def add_multiple(_: Any, total: Any, factor: Any, tile: Any) -> Lowering:
    """total + factor * tile. Integers wrap around."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, scalar, vector = arguments
        factors = _broadcast(builder, scalar, tile.count)
        if isinstance(tile.dtype, types.Integer):
            return builder.add(start, builder.mul(factors, vector))
        return builder.fadd(start, builder.fmul(factors, vector, flags=["contract"]), flags=["contract"])

    return tile(tile, tile.dtype, tile), lower


@intrinsic
def bits_above(_: Any, tile: Any, threshold: Any) -> Lowering:
    """A word with a bit for each element of a float32 tile, lowest first: whether it exceeds the threshold."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], _broadcast(builder, arguments[1], tile.count))
        return builder.bitcast(above, ir.IntType(tile.count))

    return types.uint64(tile, types.float32), lower


@intrinsic
def popcount(_: Any, word: Any) -> Lowering:
    """The number of set bits."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def lower_to_parabola(_: Any, lowest: Any, index: Any, top: Any, curvature: Any, tile: Any) -> Lowering:
    """lowest[index:] = min(lowest[index:], top - curvature * tile^2), in float32."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *place, top_value, curvature_value, values = arguments
        drop = builder.fmul(_broadcast(builder, curvature_value, tile.count), builder.fmul(values, values))
        new = builder.fsub(_broadcast(builder, top_value, tile.count), drop)
        address = _address(context, builder, lowest, place, values.type)
        old = builder.load(address, align=1)
        builder.store(builder.select(builder.fcmp_ordered("<", old, new), old, new), address, align=1)

    return types.void(lowest, types.intp, types.float32, types.float32, tile), lower
