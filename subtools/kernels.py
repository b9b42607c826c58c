"""The decorator for compiled loops. Importing numba takes 0.2 s, so modules with kernels are imported late."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from subtools.caches import ensure_cache

Function = TypeVar("Function", bound=Callable[..., object])

if "NUMBA_CACHE_DIR" not in os.environ:
    ensure_cache("numba", "XDG_CACHE_HOME")  # numba turns to it if the installation is read-only.


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        """numba's own would keep stale copies of what a kernel calls in other files."""
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(Path(function.__code__.co_filename).parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own first imports all that its compiler knows, and scipy, which would double the start-up."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk then costs only another compilation.
            super().save_overload(signature, compiled)


@cache
def _stamp(folder: Path) -> list[int]:
    sources = map(Path.read_bytes, [Path(__file__).with_name("lanes.py"), *sorted(folder.glob("*.py"))])
    return [zlib.crc32(source) for source in sources if b"@kernel" in source]


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Arithmetic may be reordered, so inputs must be finite.

    A kernel may call those of its own folder, and `subtools.lanes`.
    """
    compiled = numba.njit(fastmath=True, error_model="numpy", nogil=True)(function)
    compiled._cache = _Cache(function)
    return compiled
