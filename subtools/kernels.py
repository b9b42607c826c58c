"""The decorator for compiled loops. Importing numba takes 0.2 s, so modules with kernels are imported late.

A cached loop is compiled again only when its own file changes, even if it calls one from another file.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from subtools.caches import ensure_cache

Function = TypeVar("Function", bound=Callable[..., object])

if "NUMBA_CACHE_DIR" not in os.environ:
    ensure_cache("numba", "XDG_CACHE_HOME")  # numba turns to it if the installation is read-only.


class _Cache(FunctionCache):
    """numba's own first imports all that its compiler knows, and scipy, which would double the start-up."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Arithmetic may be reordered, so inputs must be finite."""
    compiled = numba.njit(fastmath=True, error_model="numpy", nogil=True)(function)
    compiled._cache = _Cache(function)
    return compiled
