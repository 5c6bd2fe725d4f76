"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}


def kernel(function: Kernel) -> Kernel:
    """Compile on first use, without the GIL.

    The disk cache watches one file, so a kernel may call only kernels of its own module.
    """
    try:
        return cast(Kernel, numba.njit(cache=True, **_FLAGS)(function))
    except RuntimeError:  # No folder is writable for the cache.
        return cast(Kernel, numba.njit(**_FLAGS)(function))
