"""A labelled matrix of profiles (cells or samples) × genes, read a slab at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.opening import DamageError, decoding
from detrem_dask.io.scale import GIVE_COUNTS, LARGEST_LOG
from detrem_dask.io.tables import words
from detrem_dask.io.tables.table import texts_of

SLAB_VALUES = 1 << 22
_NUMBER = frozenset("0123456789.-+e")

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
    other_layers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    may_be_unordered: bool = False  # Whether a line may come in several slabs

    def slabs(self) -> Iterator[Slab]:
        with decoding(self.name):
            yield from self.read_slabs()

    def transposed(self) -> "Matrix":
        def slabs() -> Iterator[Slab]:
            return (slab._replace(by_gene=not slab.by_gene) for slab in self.read_slabs())

        return Matrix(self.name, len(self.genes), self.genes.copy, self.read_profiles(), slabs)

    def remedy(self, option: str) -> str:
        """What to do about values on the wrong scale."""
        choices = [f"{option} {k}" for k, read in self.other_layers.items() if _looks_linear(read)]
        if choices:
            return f"It has other values too: choose the counts with {' or '.join(choices)}."
        if self.other_layers:
            return (
                f"Its other values, {some(self.other_layers)}, are no counts either. {GIVE_COUNTS}"
            )
        return GIVE_COUNTS


def _looks_linear(read: Callable[[], Any]) -> bool:
    """By its first slab. A layer that cannot be read is no remedy."""
    with suppress(InputError, DamageError, StopIteration):
        if not isinstance(layer := read(), Matrix):
            return True
        values = next(layer.slabs()).values
        values = values if isinstance(values, np.ndarray) else values.data
        is_high = values.max(initial=0) > LARGEST_LOG
        return values.min(initial=0) >= 0 and bool(is_high or (values == np.rint(values)).all())
    return False


def naming_columns(columns: Readers) -> dict[str, list[str]]:
    """The columns about genes that may name them: text, and Entrez IDs."""
    return {
        column: decode(coded)
        for column, coded in ((column, read()) for column, read in columns.items())
        if words.ENTREZ.fullmatch(column) or not all(map(_NUMBER.issuperset, coded[1][:100]))
    }


def frame_columns(frame: Any) -> Readers:
    return {str(name): partial(factorized, values) for name, values in frame.items()}


def factorized(values: Any) -> Coded:
    codes, labels = values.factorize()
    return codes, texts_of(labels)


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
        raise DamageError("its matrix and its genes differ in size")
    slabs = partial(_sparse_slabs if hasattr(array, "format") else _sliced_slabs, array, by_gene)
    return Matrix(name, int(array.shape[by_gene]), read_profiles, genes, slabs, **more)


def _sparse_slabs(array: Any, by_gene: bool) -> Iterator[Slab]:
    from scipy.sparse import csr_array

    array = array if array.format in ("csr", "csc") else array.tocsr()
    is_turned, pointers = array.format == "csc", np.asarray(array.indptr[:], np.int64)
    start, (lines, across) = 0, array.shape[:: -1 if is_turned else 1]
    if len(pointers) != lines + 1 or pointers[0] or (np.diff(pointers) < 0).any():
        raise DamageError("its index pointers do not fit its shape")
    if pointers[-1] > array.data.shape[0] or array.data.shape != array.indices.shape:
        raise DamageError("its index pointers do not fit its values")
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
            raise DamageError("its entries do not fit its labels")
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
