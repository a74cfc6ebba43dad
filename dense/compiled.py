"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL.

    Numba drops a cached kernel only when its own file changes. After editing a kernel that another file's kernels
    call, run `make clean`.
    """
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inline(function: F) -> F:
    """Compile a small step into the kernels that call it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))
