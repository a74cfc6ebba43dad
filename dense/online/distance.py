"""The squared distance between two rows of any width, with the same bits on every machine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dense.clustering.simd import LANES
from dense.core.arrays import Floats
from dense.core.compiled import step

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)
_emit: Any = cgutils  # untyped
_intrinsic: Callable[[Any], Callable[..., float]] = intrinsic


@_intrinsic
def _squared_runs(_: Any, points: Any, at: Any, centres: Any, row: Any, runs: Any) -> Any:
    """Over the first `runs * LANES` axes, in vector instructions: compilers leave so short a loop scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def load(which: int, axis: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, values[which])
            first = _emit.get_item_pointer(context, builder, kind, array, [values[which + 1], axis])
            return builder.load(builder.bitcast(first, _VECTOR.as_pointer()), align=8, typ=_VECTOR)

        total = _emit.alloca_once_value(builder, ir.Constant(_VECTOR, None))
        with _emit.for_range(builder, values[4]) as loop:
            axis = builder.mul(loop.index, loop.index.type(LANES))
            offsets = builder.fsub(load(0, axis), load(2, axis))
            builder.store(builder.fadd(builder.load(total), builder.fmul(offsets, offsets)), total)
        sums, half = builder.load(total), LANES
        while half := half // 2:
            parts = (ir.Constant(ir.VectorType(_INDEX, half), list(range(start, start + half))) for start in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, part) for part in parts))
        return builder.extract_element(sums, _INDEX(0))

    return types.float64(points, types.intp, centres, types.intp, types.intp), generate


@step
def squared_distance(points: Floats, at: int, centres: Floats, row: int) -> float:
    """Both arrays must be C-contiguous."""
    width = points.shape[1]
    if width == 2:
        return float((points[at, 0] - centres[row, 0]) ** 2 + (points[at, 1] - centres[row, 1]) ** 2)
    total = _squared_runs(points, at, centres, row, width // LANES)
    for axis in range(width - width % LANES, width):
        total += (points[at, np.uint64(axis)] - centres[np.uint64(row), np.uint64(axis)]) ** 2
    return total
