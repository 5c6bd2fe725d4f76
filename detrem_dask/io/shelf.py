"""A cohort's values, held in the pieces in which they were read: in memory, then on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

MEMORY_BYTES = 256 << 20


@dataclass(frozen=True)
class _Spilled:
    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Tile:
    """Values (gene, sample), whose rows and columns start at these places in their file."""

    rows: slice
    columns: slice
    _values: np.ndarray | _Spilled

    def read(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        held = self._values
        if isinstance(held, np.ndarray):
            return held[rows]
        # Mapped anew each time, so that pages once read do not stay in the process.
        mapped = np.memmap(held.path, held.dtype, "r", held.offset, held.shape)
        return np.array(mapped[rows], np.float64)


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held = 0

    def keep(self, values: np.ndarray, first_row: int, first_column: int) -> Tile:
        rows = slice(first_row, first_row + values.shape[0])
        columns = slice(first_column, first_column + values.shape[1])
        self._held += values.nbytes
        if self._held <= MEMORY_BYTES or not values.size:
            return Tile(rows, columns, values)
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        stored = np.ascontiguousarray(single if (single == values).all() else values)
        spilled = _Spilled(self._file.name, self._file.tell(), stored.shape, stored.dtype)
        self._file.write(stored.data)
        self._file.flush()
        return Tile(rows, columns, spilled)


@contextmanager
def open_shelf(scratch: Path) -> Iterator[Shelf]:
    with tempfile.NamedTemporaryFile(dir=scratch, prefix="bulk-") as file:
        yield Shelf(file)
