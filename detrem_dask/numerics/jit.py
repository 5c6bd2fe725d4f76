"""How kernels are compiled, and kept on disk between runs."""

import contextlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_FAST_MATH = ("contract", "nsz", "reassoc")
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_CHECKSUM_BYTES = 16


class _KernelFiles:
    """A file for each signature and CPU, whose checksum also covers what it was compiled from.

    numba numbers its files in a shared index, so two first runs can swap their kernels.
    """

    def __init__(self, stem: Path, source: object) -> None:
        self._stem = stem
        self._origin = repr((source, numba.__version__, sys.version, _FAST_MATH, _FLAGS))

    def _path(self, key: Any) -> Path:
        signature, cpu, _ = key
        return Path(f"{self._stem}.{xxhash.xxh3_64_hexdigest(repr((signature, cpu)).encode())}.nbc")

    def _checksum(self, key: Any, content: bytes) -> bytes:
        return xxhash.xxh3_128_digest(f"{self._origin}{key}".encode() + content)

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:_CHECKSUM_BYTES] == self._checksum(key, stored[_CHECKSUM_BYTES:]):
                return pickle.loads(stored[_CHECKSUM_BYTES:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, partial = dumps(compiled), Path(f"{self._stem}.{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(self._checksum(key, content) + content)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _KernelFiles(stem, self._impl.locator.get_source_stamp())

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full home folder costs only the next run's time.
            super().save_overload(sig, data)


def kernel(function: Kernel) -> Kernel:
    """Compile on first use, without the GIL.

    The disk cache watches one file, so a kernel may call only kernels of its own module.
    """
    compiled = numba.njit(fastmath=set(_FAST_MATH), **_FLAGS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable for the cache.
        compiled._cache = _KernelCache(function)
    return cast(Kernel, compiled)
