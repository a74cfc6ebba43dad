"""The ways that hot loops are compiled: on first use, cached on disk, and without the GIL.

Numba drops a cached kernel only when its own file changes. After editing a kernel that another file's kernels call, run
`make clean`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}


def _cached(function: F, **options: Any) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def kernel(function: F) -> F:
    return _cached(function)


def inline(function: F) -> F:
    """A small step, compiled anew within each kernel that calls it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def vectorisable(function: F) -> F:
    """Compiled once, and merged into each calling loop, which can then handle several points at a time."""
    return _cached(function, forceinline=True)


def lean_kernel(function: F) -> F:
    """A kernel that allocates nothing, and so pays for no reference counts on the arrays that it passes around."""
    return _cached(function, **_LEAN)


def borrowing_kernel(function: F) -> F:
    """A lean kernel that is also merged into the kernels that call it."""
    return _cached(function, forceinline=True, _nrt=False)


def step(function: F) -> F:
    """A part of a lean kernel, compiled once and inlined into each caller."""
    return register_jitable(forceinline=True, error_model="numpy", **_LEAN)(function)


def routine(function: F) -> F:
    """A part of a lean kernel that is too large to inline."""
    return register_jitable(error_model="numpy", **_LEAN)(function)
