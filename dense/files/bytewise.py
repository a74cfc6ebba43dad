"""What the kernels that walk through text share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Bytes = NDArray[np.uint8]

TAB, NEWLINE, RETURN, UNIT, SPACE, QUOTE = b'\t\n\r\x1f "'


def borrowing_kernel(function: F) -> F:
    """A kernel that makes no arrays, and so counts no references. Counting them would triple the cost of a row."""
    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(F, numba.njit(**options)(function))


@borrowing_kernel
def ends_line(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)
