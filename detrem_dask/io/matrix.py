"""A labelled matrix of profiles (cells or samples) × genes, read in sparse slabs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.opening import decoding

SLAB_VALUES = 1 << 22

# A column of labels: each row's place among the names, or −1 where it has none.
Coded = tuple[np.ndarray, list[str]]


@dataclass(frozen=True)
class Slab:
    """Some lines of a matrix in compressed form: whole genes if `by_gene`, else profiles."""

    by_gene: bool
    lines: np.ndarray
    pointers: np.ndarray  # Where each line starts in `indices` and `values`
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of_dense(cls, by_gene: bool, start: int, block: np.ndarray) -> Self:
        is_set = block != 0
        pointers = np.concatenate([[0], np.cumsum(np.count_nonzero(is_set, axis=1))])
        indices = np.broadcast_to(np.arange(block.shape[1], dtype=np.int32), block.shape)[is_set]
        return cls(by_gene, np.arange(start, start + len(block)), pointers, indices, block[is_set])

    def coordinates(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The profile and the gene of some of the values."""
        lines = self.lines[np.searchsorted(self.pointers, entries, side="right") - 1]
        across = self.indices[entries].astype(np.int64)
        return (across, lines) if self.by_gene else (lines, across)

    def entries_of(self, is_chosen: np.ndarray, by_gene: bool) -> np.ndarray:
        """Which values are of the chosen genes, or else of the chosen profiles."""
        if by_gene != self.by_gene:
            return np.flatnonzero(is_chosen[self.indices])
        if not (is_chosen := is_chosen[self.lines]).any():
            return np.empty(0, np.intp)
        return np.flatnonzero(np.repeat(is_chosen, np.diff(self.pointers)))


@dataclass(frozen=True)
class Matrix:
    name: str
    profile_count: int
    read_profiles: Callable[[], list[str]]  # On demand, as few callers need a million barcodes
    genes: list[str]  # "" for a feature that is not a gene
    read_slabs: Callable[[], Iterator[Slab]]
    gene_columns: Mapping[str, list[str]] = field(default_factory=dict)
    profile_columns: Mapping[str, Callable[[], Coded]] = field(default_factory=dict)
    other_layers: tuple[str, ...] = ()

    def slabs(self) -> Iterator[Slab]:
        """Slabs that are safe to index by, and of types that a kernel takes."""
        with decoding(self.name):
            for slab in self.read_slabs():
                if len(slab.values) or len(slab.indices):
                    yield self._checked(slab)

    def remedy(self, option: str) -> str:
        """What to do about values on the wrong scale."""
        if not self.other_layers:
            return "Give counts, CPM or TPM."
        choices = " or ".join(f"{option} {layer}" for layer in self.other_layers)
        return f"It has other values too: choose the counts with {choices}."

    def _checked(self, slab: Slab) -> Slab:
        sizes = (len(self.genes), self.profile_count)
        lines, across = sizes if slab.by_gene else sizes[::-1]
        pointers, values = slab.pointers, slab.values
        indices = slab.indices
        if indices.dtype != np.int32:
            indices = indices.astype(np.int64, copy=False)
        if not (
            pointers[0] == 0
            and pointers[-1] == len(values) == len(indices)
            and (np.diff(pointers) >= 0).all()
            and 0 <= slab.lines.min() <= slab.lines.max() < lines
            and indices.view(f"u{indices.itemsize}").max() < across  # A negative one is huge.
        ):
            raise ValueError("its entries do not fit its labels")
        if values.dtype not in (np.float32, np.int32):
            values = values.astype(np.float64, copy=False)
        return Slab(
            slab.by_gene, slab.lines, pointers, indices.astype(np.int32, copy=False), values
        )


def code(labels: list[str]) -> Coded:
    """Number the labels in the order in which they first appear."""
    names = [name for name in dict.fromkeys(labels) if name]
    place = dict(zip(names, range(len(names)), strict=True))
    return np.array([place.get(label, -1) for label in labels], np.intp), names


def decode(column: Coded) -> list[str]:
    codes, names = column
    return np.array([*names, ""], object)[codes].tolist()


def compressed_slabs(by_gene: bool, pointers: Any, indices: Any, values: Any) -> Iterator[Slab]:
    """Slabs of a CSR or CSC matrix, whose three arrays may be on disk."""
    pointers = np.asarray(pointers[:], np.int64)
    if pointers[0] != 0 or (np.diff(pointers) < 0).any():
        raise ValueError("its index pointers are out of order")
    start = 0
    while start < len(pointers) - 1:
        stop = int(np.searchsorted(pointers, pointers[start] + SLAB_VALUES, side="right")) - 1
        stop = max(stop, start + 1)
        span = slice(int(pointers[start]), int(pointers[stop]))
        starts = pointers[start : stop + 1] - span.start
        yield Slab(by_gene, np.arange(start, stop), starts, indices[span], values[span])
        start = stop


def array_slabs(array: Any, by_gene: bool = False) -> Iterator[Slab]:
    """Slabs of anything that can be sliced by rows: NumPy, SciPy, HDF5, Zarr or Dask."""
    if hasattr(array, "group"):  # A backed AnnData's sparse matrix
        parts = (array.group[name] for name in ("indptr", "indices", "data"))
        yield from compressed_slabs(by_gene != (array.format == "csc"), *parts)
    elif hasattr(array, "tocsr"):
        array = array if array.format == "csc" else array.tocsr()
        is_turned = array.format == "csc"
        yield from compressed_slabs(by_gene != is_turned, array.indptr, array.indices, array.data)
    else:
        for start, stop in _row_ranges(array):
            block = array[start:stop]
            block = block.compute() if hasattr(block, "compute") else block
            if hasattr(block, "tocsr"):
                block = block.tocsr()
                lines = np.arange(start, stop)
                yield Slab(by_gene, lines, block.indptr.astype(np.int64), block.indices, block.data)
            else:
                yield Slab.of_dense(by_gene, start, np.asarray(block))


def _row_ranges(array: Any) -> Iterator[tuple[int, int]]:
    rows, width = array.shape
    step = max(SLAB_VALUES // max(width, 1), 1)
    # A stored chunk is decoded whole, so take all its rows at once if they fit.
    chunks = getattr(array, "chunks", None)
    height = int(np.max(chunks[0])) if chunks else 1
    step = max(step // height, 1) * height if height <= 4 * step else 4 * step
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


def of_array(
    name: str, array: Any, profiles: list[str], genes: list[str], by_gene: bool, **more: Any
) -> Matrix:
    """A matrix held by a Python object, with its genes in rows if `by_gene`."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of the type {array.dtype}, and not numbers.")
    slabs = partial(array_slabs, array, by_gene)
    return Matrix(name, len(profiles), lambda: profiles, genes, slabs, **more)
