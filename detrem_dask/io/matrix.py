"""A labelled matrix of profiles (cells or samples) × genes, read a slab at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.opening import decoding
from detrem_dask.io.scale import GIVE_COUNTS

SLAB_VALUES = 1 << 22

# A column of labels: each row's place among the names, or −1 where it has none.
Coded = tuple[np.ndarray, list[str]]
Readers = Mapping[str, Callable[[], Coded]]


class SparseArrays(NamedTuple):
    """A CSR or CSC matrix whose arrays may be on disk, under SciPy's names."""

    format: str
    shape: tuple[int, ...]
    indptr: Any
    indices: Any
    data: Any


class Slab(NamedTuple):
    """Some lines of a matrix, from `start` on: genes if `by_gene`, else profiles."""

    by_gene: bool
    start: int
    values: Any  # (line, across), dense or CSR


@dataclass(frozen=True)
class Matrix:
    name: str
    profile_count: int
    read_profiles: Callable[[], list[str]]  # On demand, as few callers need a million barcodes
    genes: list[str]  # "" for a feature that is not a gene
    read_slabs: Callable[[], Iterator[Slab]]
    gene_columns: Mapping[str, list[str]] = field(default_factory=dict)
    profile_columns: Readers = field(default_factory=dict)
    other_layers: tuple[str, ...] = ()

    def slabs(self) -> Iterator[Slab]:
        with decoding(self.name):
            yield from self.read_slabs()

    def remedy(self, option: str) -> str:
        """What to do about values on the wrong scale."""
        choices = " or ".join(f"{option} {layer}" for layer in self.other_layers)
        return (
            f"It has other values too: choose the counts with {choices}."
            if choices
            else GIVE_COUNTS
        )


def code(labels: list[str]) -> Coded:
    """Number the labels in the order in which they first appear."""
    names = [name for name in dict.fromkeys(labels) if name]
    place = dict(zip(names, range(len(names)), strict=True))
    return np.array([place.get(label, -1) for label in labels], np.intp), names


def decode(column: Coded) -> list[str]:
    codes, names = column
    return np.array([*names, ""], object)[codes].tolist()


def of_array(
    name: str,
    array: Any,
    read_profiles: Callable[[], list[str]],
    genes: list[str],
    by_gene: bool = False,
    **more: Any,
) -> Matrix:
    """`array` is of NumPy, SciPy, HDF5, Zarr, Dask or xarray, with genes in rows if `by_gene`."""
    if hasattr(array, "group"):  # A backed AnnData's sparse matrix
        parts = (array.group[name] for name in ("indptr", "indices", "data"))
        array = SparseArrays(array.format, array.shape, *parts)
    dtype = (array.data if isinstance(array, SparseArrays) else array).dtype
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of the type {dtype}, and not numbers.")
    if array.shape[not by_gene] != len(genes):
        raise ValueError("its matrix and its genes differ in size")
    slabs = partial(_sparse_slabs if hasattr(array, "format") else _sliced_slabs, array, by_gene)
    return Matrix(name, int(array.shape[by_gene]), read_profiles, genes, slabs, **more)


def _sparse_slabs(array: Any, by_gene: bool) -> Iterator[Slab]:
    from scipy.sparse import csr_array

    array = array if array.format in ("csr", "csc") else array.tocsr()
    is_turned, pointers = array.format == "csc", np.asarray(array.indptr[:], np.int64)
    start, (lines, across) = 0, array.shape[:: -1 if is_turned else 1]
    if len(pointers) != lines + 1 or pointers[0] or (np.diff(pointers) < 0).any():
        raise ValueError("its index pointers do not fit its shape")
    while start < lines:
        stop = int(np.searchsorted(pointers, pointers[start] + SLAB_VALUES, side="right")) - 1
        stop = max(stop, start + 1)
        span = slice(int(pointers[start]), int(pointers[stop]))
        starts = (pointers[start : stop + 1] - span.start).astype(np.int32)
        data = array.data[span]
        data = data.astype(np.float32) if data.dtype == np.float16 else data  # SciPy has no halves.
        values = csr_array((data, array.indices[span], starts), (stop - start, across))
        # Kernels index by these unchecked. A negative one is huge without its sign.
        if values.indices.view(f"u{values.indices.itemsize}").max(initial=0) >= across:
            raise ValueError("its entries do not fit its labels")
        yield Slab(by_gene != is_turned, start, values)
        start = stop


def _sliced_slabs(array: Any, by_gene: bool) -> Iterator[Slab]:
    rows, width = array.shape
    step = max(SLAB_VALUES // max(width, 1), 1)
    # A stored chunk is decoded whole, so take all its rows at once if they fit.
    height = int(np.max(chunks[0])) if (chunks := getattr(array, "chunks", None)) else 1
    step = max(step // height, 1) * height if height <= 4 * step else 4 * step
    for start in range(0, rows, step):
        block = array[start : start + step]
        block = block.compute() if hasattr(block, "compute") else block
        yield Slab(by_gene, start, block.tocsr() if hasattr(block, "tocsr") else np.asarray(block))
