"""Units run side by side, so each gets one BLAS thread."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_guard = threading.Lock()
_limits: list[Any] = []


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """The limit is process-wide: the first unit in sets it, and the last one out lifts it."""
    with _guard:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _guard:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
