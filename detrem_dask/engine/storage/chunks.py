"""The chunks of our Zarr arrays: their bytes, and which of them a selection touches.

Zarr sends all reads and writes through one thread, which the units of a process would queue for,
and it reads a lost chunk as the fill value. So units read and write chunks themselves.
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import google_crc32c
import numpy as np
import xxhash
from numcodecs import VLenUTF8, Zstd

from detrem_dask.errors import DamagedStoreError

REPAIR = "Run the command that made it again to repair it."
ZSTD_LEVEL = 1
SPARSE_LEVEL = -5  # For a chunk that is mostly one byte: as small, and twice as fast
_INTACT = 0x48674BC7  # The CRC32C of any content followed by its own CRC32C

Axis = slice | np.ndarray


def checksum(content: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def encode(block: np.ndarray, compressed: bool = True, level: int = ZSTD_LEVEL) -> bytes:
    if block.dtype == object:
        content = VLenUTF8().encode(block.ravel())
    else:
        content = np.ascontiguousarray(block, block.dtype.newbyteorder("<")).ravel().view(np.uint8)
    content = Zstd(level).encode(content) if compressed else bytes(content)
    return content + google_crc32c.value(content).to_bytes(4, "little")


def verified(content: Any, location: str) -> Any:
    """A chunk's file. We write every chunk, so one that is missing is a fault."""
    if content is None or google_crc32c.value(content) != _INTACT:
        state = "missing" if content is None else "damaged"
        raise DamagedStoreError(f"The chunk {location} is {state}. {REPAIR}")
    return content


@dataclass(frozen=True)
class Piece:
    """The part of a selection that lies in one chunk."""

    position: tuple[int, ...]
    in_chunk: tuple[Axis, ...]
    in_selection: tuple[Axis, ...]


@dataclass(frozen=True)
class Grid:
    """An array's shape and chunks. Text has the dtype `object`."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype
    compressed: bool
    dims: tuple[str, ...]
    description: str

    @classmethod
    def of(cls, metadata: bytes) -> Self:
        array = json.loads(metadata)
        return cls(
            tuple(array["shape"]),
            tuple(array["chunk_grid"]["configuration"]["chunk_shape"]),
            np.dtype(object if array["data_type"] == "string" else array["data_type"]),
            any(codec["name"] == "zstd" for codec in array["codecs"]),
            tuple(array["dimension_names"]),
            array["attributes"]["long_name"],
        )

    def decode(self, content: bytes) -> np.ndarray:
        body: Any = memoryview(content)[:-4]
        body = Zstd().decode(body) if self.compressed else body
        if self.dtype == object:
            return np.asarray(VLenUTF8().decode(body)).reshape(self.chunks)
        return np.frombuffer(body, self.dtype.newbyteorder("<")).reshape(self.chunks)

    def positions(self, index: Any) -> list[np.ndarray]:
        """What a selection takes of each axis. An integer gives an array of no dimensions."""
        parts = index if isinstance(index, tuple) else () if index is ... else (index,)
        parts += (slice(None),) * (len(self.shape) - len(parts))
        return [
            np.arange(*part.indices(size))
            if isinstance(part, slice)
            else np.asarray(np.arange(size)[part])
            for size, part in zip(self.shape, parts, strict=True)
        ]

    def pieces(self, positions: list[np.ndarray]) -> list[Piece]:
        by_axis = map(_by_chunk, map(np.atleast_1d, positions), self.chunks)
        return [
            Piece(position, _outer(in_chunk), _outer(in_selection))
            for axes in itertools.product(*by_axis)
            for position, in_chunk, in_selection in [zip(*axes, strict=True)]
        ]

    def whole_chunk(self, piece: Piece, selection: np.ndarray) -> bytes:
        """The file of a chunk that `selection` covers. Past the array's edge it is padded."""
        values = selection[piece.in_selection]
        extent = np.minimum(self.chunks, self.shape - np.multiply(piece.position, self.chunks))
        if values.shape != tuple(extent):
            raise ValueError(f"A unit wrote {values.shape} of a chunk of {tuple(extent)}.")
        block = np.empty(self.chunks, self.dtype)
        if values.shape != self.chunks:
            block.fill({"f": np.nan, "O": ""}.get(self.dtype.kind, 0))
        block[piece.in_chunk] = values
        return encode(block, self.compressed)


def _by_chunk(positions: np.ndarray, chunk: int) -> Iterator[tuple[int, Axis, Axis]]:
    if len(positions) and isinstance(run := _as_slice(positions), slice):
        for number in range(run.start // chunk, (run.stop - 1) // chunk + 1):
            start, stop = max(run.start, number * chunk), min(run.stop, (number + 1) * chunk)
            in_chunk = slice(start - number * chunk, stop - number * chunk)
            yield number, in_chunk, slice(start - run.start, stop - run.start)
        return
    numbers = positions // chunk
    order = np.argsort(numbers, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(places):
            number = int(numbers[places[0]])
            yield number, _as_slice(positions[places] - number * chunk), _as_slice(places)


def _as_slice(positions: np.ndarray) -> Axis:
    is_run = (positions[1:] - positions[:-1] == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def _outer(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """NumPy would pair up the positions of several arrays."""
    if sum(isinstance(axis, np.ndarray) for axis in axes) < 2:
        return axes
    return np.ix_(*(np.r_[axis] for axis in axes))
