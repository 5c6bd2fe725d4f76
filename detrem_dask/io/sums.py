"""Sums and sums of squares over groups of cells, in one pass over a sparse matrix."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from detrem_dask.io.ahead import map_ahead
from detrem_dask.io.formats.matrix import Matrix, Slab, of_array
from detrem_dask.io.gene_labels import GeneIndex
from detrem_dask.io.scale import PROFILES, Evidence, refuse_value
from detrem_dask.numerics.jit import kernel


class Sums:
    """`totals` and `squares` are (group, gene). `group_of` gives each profile its group, or −1."""

    def __init__(self, matrix: Matrix, group_of: np.ndarray, groups: int, index: GeneIndex) -> None:
        self.matrix, self.scale = matrix, Evidence()
        self.group_of, self.gene_of = group_of.astype(np.int32), index.places.astype(np.int32)
        self.totals, self.squares = (np.zeros((groups, len(index.genes))) for _ in range(2))
        # A repeated gene's values are added within each cell before they are squared.
        self.is_repeated = np.append(np.bincount(self.gene_of + 1)[1:] > 1, False)[self.gene_of]
        self.repeats: list[tuple[np.ndarray, ...]] = []
        try:
            self._sum(_each_line_once(matrix))
        except _OutOfOrderError:
            self.totals[:], self.squares[:], self.repeats, self.scale = 0, 0, [], Evidence()
            self._sum(_put_in_order(matrix))
        if self.repeats:
            cells, genes, values = map(np.concatenate, zip(*self.repeats, strict=True))
            shape = (matrix.profile_count, len(index.genes))
            merged = csr_array((values.astype(float), (cells, self.gene_of[genes])), shape).tocoo()
            group = self.group_of[merged.row]
            self.squares[:, self.gene_of[self.is_repeated]] = 0
            np.add.at(self.squares, (group, merged.col), (group >= 0) * merged.data**2)

    def _sum(self, slabs: Iterator[Slab]) -> None:
        with ThreadPoolExecutor(1) as helper:
            for _ in map_ahead(partial(self._add, helper), slabs, threads=1):
                pass

    def _add(self, helper: Executor, slab: Slab) -> None:
        slab = slab._replace(values=(values := _compressed(slab.values)))
        high = values.data.max(initial=0)
        if not (values.data.min(initial=0) >= 0 and np.isfinite(high)):
            self._refuse(slab)
        totals, squares, line_to, index_to = self.totals, self.squares, self.group_of, self.gene_of
        if slab.by_gene:
            totals, squares, line_to, index_to = totals.T, squares.T, index_to, line_to
        targets = line_to[slab.start : slab.start + values.shape[0]]
        # The lines of one group, taken together, keep its sums in the processor's cache.
        order = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
        arrays = (targets, values.indptr, values.indices, values.data, index_to, totals, squares)
        # Two threads share the work, and never a target.
        half = np.searchsorted(targets[order], targets[order[len(order) // 2]]) if len(order) else 0
        first_half = helper.submit(_add_lines, order[:half], *arrays)
        _add_lines(order[half:], *arrays)
        first_half.result()
        if self.is_repeated.any():
            self.repeats.append(_entries(slab, self.is_repeated, of_genes=True))
        if self.scale.wants_profiles(high):
            self.scale.add(*_entries(slab, np.arange(len(self.group_of)) < PROFILES, False))

    def _refuse(self, slab: Slab) -> None:
        profiles, genes, values = _entries(slab, np.ones(len(self.gene_of), bool), of_genes=True)
        entry, matrix = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[0], self.matrix
        where = (
            f"gene {matrix.genes[genes[entry]]!r} in {matrix.read_profiles()[profiles[entry]]!r}"
        )
        raise refuse_value(values[entry], where, matrix.name, matrix.remedy("--layer"))


class _OutOfOrderError(Exception):
    """An entry may be repeated in another slab, and must be added to it before it is squared."""


def _each_line_once(matrix: Matrix) -> Iterator[Slab]:
    ends = [0, 0]
    for slab in matrix.slabs():
        if slab.start < ends[slab.by_gene] and matrix.may_be_unordered:
            raise _OutOfOrderError
        ends[slab.by_gene] = slab.start + slab.values.shape[0]
        yield slab


def _put_in_order(matrix: Matrix) -> Iterator[Slab]:
    every = np.ones(len(matrix.genes), bool)
    entries = (_entries(slab, every, of_genes=True) for slab in matrix.slabs())
    cells, genes, values = map(np.concatenate, zip(*entries, strict=True))
    whole = coo_array((values, (cells, genes)), (matrix.profile_count, len(every)))
    return of_array(matrix.name, whole, matrix.read_profiles, matrix.genes).slabs()


def _compressed(values: Any) -> Any:
    """CSR, with values of a type that the kernel takes."""
    dtype = values.dtype if values.dtype in (np.float32, np.int32) else float
    if not isinstance(values, np.ndarray):
        data = values.data.astype(dtype, copy=False)
        return csr_array((data, values.indices, values.indptr), values.shape)
    is_set = values != 0  # SciPy's own way goes through coordinates, which is slower.
    pointers = np.append(0, np.count_nonzero(is_set, axis=1).cumsum()).astype(np.int32)
    indices = np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)[is_set]
    return csr_array((values[is_set].astype(dtype, copy=False), indices, pointers), values.shape)


def _entries(slab: Slab, is_chosen: np.ndarray, of_genes: bool) -> tuple[np.ndarray, ...]:
    """The profile, gene and value of each entry of the chosen genes, or else profiles."""
    by_gene, start, values = slab
    if by_gene == of_genes:
        chosen = np.flatnonzero(is_chosen[start : start + values.shape[0]])
        found = values[chosen].tocoo()
        lines, across = start + chosen[found.row], found.col
    else:
        chosen = np.flatnonzero(is_chosen)
        found = values[:, chosen].tocoo()
        lines, across = start + found.row, chosen[found.col]
    return (across, lines, found.data) if by_gene else (lines, across, found.data)


@kernel
def _add_lines(
    order: np.ndarray,
    targets: np.ndarray,
    pointers: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    index_to: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    pending = np.zeros(len(index_to))
    for line in order:
        total, square = totals[targets[line]], squares[targets[line]]
        # Unsigned indices spare the check for negative ones.
        start, stop = np.uint64(pointers[line]), np.uint64(pointers[line + 1])
        own = indices[pointers[line] : pointers[line + 1]]
        may_repeat = False
        for position in range(len(own) - 1):
            may_repeat |= own[position] >= own[position + 1]
        if may_repeat:  # Repeated entries are added before they are squared.
            for entry in range(start, stop):
                pending[np.uint32(indices[entry])] += values[entry]
        for entry in range(start, stop):
            index, value = np.uint32(indices[entry]), np.float64(values[entry])
            if may_repeat:
                value = pending[index]
                pending[index] = 0.0
            place = index_to[index]
            if place >= 0:
                total[np.uint32(place)] += value
                square[np.uint32(place)] += value * value
