"""One BLAS thread: units run side by side, and a product's bits depend on its thread count."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_guard = threading.Lock()
_holders: list[None] = []
_found: dict[str, tuple[LibController, int]] = {}  # Each library that we limited, as it was


@functools.lru_cache(1)
def _libraries(_module_count: int) -> list[LibController]:
    """Looked for again after an import, since SciPy brings a BLAS of its own."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: LibController, count: int) -> None:
    # threadpoolctl would ignore every thread but the first that called it.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Some libraries keep their limit by thread, so each sets it. The last one out lifts it."""
    with _guard:
        for library in _libraries(len(sys.modules)):
            if (count := library.num_threads or 1) > 1:
                _found.setdefault(library.filepath, (library, count))
                _set_threads(library, 1)
        _holders.append(None)
    try:
        yield
    finally:
        with _guard:
            _holders.pop()
            while _found and not _holders:
                _set_threads(*_found.popitem()[1])
