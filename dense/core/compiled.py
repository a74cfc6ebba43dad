"""The ways that hot loops are compiled: on first use, without the GIL, and cached on disk where that is possible.

Python calls a kernel. A lean kernel allocates nothing, and is built of parts, which only compiled code calls.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import getsource
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending

from dense.core.arrays import Columns

F = TypeVar("F", bound=Callable[..., Any])

variable = cast(Callable[[int], int], np.int64)  # for a constant argument, which would compile a part once more

_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
_fingerprints = {__name__: hashlib.sha256(getsource(sys.modules[__name__]).encode()).hexdigest()}  # by module


def _fingerprint(function: Callable[..., Any]) -> str:
    """Hash all that a function's module compiles: its source, and the constants, tables and kernels it imports."""
    if function.__module__ not in _fingerprints:
        digest = hashlib.sha256(getsource(sys.modules[function.__module__]).encode())
        for value in function.__globals__.values():
            if isinstance(value, int | float | np.ndarray):
                digest.update(pickle.dumps(value))
            elif isinstance(value, type) and issubclass(value, Columns):
                digest.update(str(value.__annotations__).encode())
            if home := getattr(value, "__module__", None) or getattr(value, "__name__", None):
                digest.update(_fingerprints.get(home, "").encode())
        _fingerprints[function.__module__] = digest.hexdigest()
    return _fingerprints[function.__module__]


def _cached(function: F, **options: Any) -> F:
    """Compile a function, with its module's fingerprint in the names of its cache files.

    Numba by itself misses a change to a callee in another file, and unpickles an index before it checks its age, which
    fails if a class has since moved. Under a new name, neither the stale code nor the stale index is ever opened.
    """
    compiled, name = numba.njit(nogil=True, error_model="numpy", **options)(function), function.__qualname__
    function.__qualname__ = f"{name}-{_fingerprint(function)[:12]}"
    if compiled is not function:  # NUMBA_DISABLE_JIT leaves it as it was
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            compiled.enable_caching()
    function.__qualname__ = name
    return cast(F, compiled)


def _uncached(decorator: Callable[..., Any], function: F) -> F:
    _fingerprint(function)  # for the modules that import it
    return cast(F, decorator(function))


def kernel(function: F) -> F:
    """Compile a function that may allocate arrays."""
    return _cached(function)


def inline(function: F) -> F:
    """Compile a small function anew within each kernel that calls it."""
    return _uncached(numba.njit(inline="always", error_model="numpy"), function)


def vectorisable(function: F) -> F:
    """Compile a function once, and merge it into each calling loop, which can then take several points at a time."""
    return _cached(function, forceinline=True)


def lean_kernel(function: F) -> F:
    """Compile a function that allocates nothing, and so pays for no reference counts on the arrays that it passes."""
    return _cached(function, **_LEAN)


def borrowing_kernel(function: F) -> F:
    """Compile a lean kernel that is also merged into the kernels that call it."""
    return _cached(function, forceinline=True, _nrt=False)


def inlined_part(function: F) -> F:
    """Compile a part of a lean kernel once, and inline it into each caller."""
    return _uncached(extending.register_jitable(forceinline=True, error_model="numpy", **_LEAN), function)


def called_part(function: F) -> F:
    """Compile a part of a lean kernel that is too large to inline."""
    return _uncached(extending.register_jitable(error_model="numpy", **_LEAN), function)


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a part from a function that returns its signature and a generator of its LLVM instructions."""
    return _uncached(extending.intrinsic, define)
