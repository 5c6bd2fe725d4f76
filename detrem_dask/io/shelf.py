"""A cohort's values, held in the pieces in which they were read: in memory, then on disk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from detrem_dask.engine.resources import USABLE_SHARE, alone

MEMORY_BYTES = 256 << 20
_READING_BYTES = 150_000_000  # The blocks on their way through a reader, at most

Shelved = Callable[[], np.ndarray]
Keep = Callable[[np.ndarray], Shelved]


@contextmanager
def open_shelf(scratch: Path | None, memory: int | None) -> Iterator[Keep]:
    """Without `scratch`, nothing is kept."""
    held, process = 0, psutil.Process()
    room = USABLE_SHARE * alone(memory).memory - _READING_BYTES

    def keep(values: np.ndarray) -> Shelved:
        nonlocal held
        held += values.nbytes
        if held <= MEMORY_BYTES and process.memory_info().rss <= room:
            return lambda: values
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        stored = np.ascontiguousarray(single if (single == values).all() else values)
        offset = file.tell()
        file.write(stored.data)
        file.flush()
        # Mapped anew each time, so that pages once read do not stay in the process.
        return partial(np.memmap, file.name, stored.dtype, "r", offset, stored.shape)

    if scratch is None:
        yield lambda _: _not_kept
        return
    with tempfile.NamedTemporaryFile(dir=scratch, prefix="bulk-") as file:
        yield keep


def _not_kept() -> np.ndarray:
    raise RuntimeError("The cohort was opened without a scratch folder, so its values are gone.")
