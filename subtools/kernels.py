"""The decorator for compiled loops. Importing numba takes 0.3 s, so modules with kernels are imported late."""

import sys
from collections.abc import Callable
from typing import TypeVar

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., object])

# As it starts, numba imports scipy.linalg to learn whether there is a BLAS. That takes as long as
# the rest of its start-up, and no kernel here calls one.
_BLAS = "scipy.linalg.cython_blas"
if _BLAS not in sys.modules:
    sys.modules[_BLAS] = None  # type: ignore[assignment]
    try:
        cpu_target.target_context.refresh()
    finally:
        del sys.modules[_BLAS]


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Arithmetic may be reordered, so inputs must be finite."""
    return numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)(function)
