"""Sums and sums of squares over groups of cells, in one pass over a sparse matrix."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from detrem_dask.io.ahead import map_ahead
from detrem_dask.io.gene_labels import GeneIndex
from detrem_dask.io.matrix import Matrix, Slab
from detrem_dask.io.scale import LARGEST_LOG, PROFILES, refuse_value
from detrem_dask.numerics.jit import kernel


@dataclass(frozen=True)
class Sums:
    totals: np.ndarray  # (group, gene)
    squares: np.ndarray
    largest: float
    first_profiles: np.ndarray  # (profile, the matrix's gene), if no value rules out a log scale


def sum_groups(matrix: Matrix, group_of: np.ndarray, groups: int, index: GeneIndex) -> Sums:
    """`group_of` gives each profile its group, or −1."""
    summing = _Summing(matrix, group_of, groups, index)
    with ThreadPoolExecutor(1) as helper:
        for _ in map_ahead(partial(summing.add, helper), matrix.slabs(), threads=1):
            pass
    return summing.finish()


class _Summing:
    def __init__(self, matrix: Matrix, group_of: np.ndarray, groups: int, index: GeneIndex) -> None:
        self.matrix, self.group_of = matrix, group_of.astype(np.int32)
        self.gene_of = index.places.astype(np.int32)
        self.totals, self.squares = (np.zeros((groups, len(index.genes))) for _ in range(2))
        # A repeated gene's values are added within each cell before they are squared.
        times = np.bincount(index.places[index.places >= 0])
        self.is_repeated = np.append(times > 1, False)[index.places]
        self.repeats: list[tuple[np.ndarray, np.ndarray]] = []
        self.largest = 0.0
        self.is_first = np.arange(matrix.profile_count) < PROFILES
        self.first_profiles = np.zeros((self.is_first.sum(), len(matrix.genes)))

    def add(self, helper: Executor, slab: Slab) -> None:
        low, high = slab.values.min(), slab.values.max()
        if not (low >= 0 and np.isfinite(high)):
            self._refuse(slab)
        totals, squares = self.totals, self.squares
        line_to, index_to = self.group_of, self.gene_of
        if slab.by_gene:
            totals, squares, line_to, index_to = totals.T, squares.T, index_to, line_to
        targets = line_to[slab.lines]
        # The lines of one group, taken together, keep its sums in the processor's cache.
        order = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
        arrays = (targets, slab.pointers, slab.indices, slab.values, index_to, totals, squares)
        # Two threads share the work, and never a target.
        half = np.searchsorted(targets[order], targets[order[len(order) // 2]]) if len(order) else 0
        first_half = helper.submit(_add, order[:half], *arrays)
        _add(order[half:], *arrays)
        first_half.result()
        if self.is_repeated.any():
            self._keep_repeats(slab)
        self.largest = max(self.largest, float(high))
        if self.largest <= LARGEST_LOG:
            self._keep_first_profiles(slab)

    def finish(self) -> Sums:
        if self.repeats:
            keys, values = map(np.concatenate, zip(*self.repeats, strict=True))
            keys, inverse = np.unique(keys, return_inverse=True)
            cells, genes = np.divmod(keys, self.totals.shape[1])
            self.squares[:, self.gene_of[self.is_repeated]] = 0
            np.add.at(
                self.squares, (self.group_of[cells], genes), np.bincount(inverse, values) ** 2
            )
        return Sums(self.totals, self.squares, self.largest, self.first_profiles)

    def _keep_first_profiles(self, slab: Slab) -> None:
        if slab.by_gene:  # A comparison is quicker than a look-up for every value.
            entries = np.flatnonzero(slab.indices < PROFILES)
        else:
            entries = slab.entries_of(self.is_first, by_gene=False)
        self.first_profiles[slab.coordinates(entries)] = slab.values[entries]

    def _keep_repeats(self, slab: Slab) -> None:
        entries = slab.entries_of(self.is_repeated, by_gene=True)
        cells, genes = slab.coordinates(entries)
        is_used = self.group_of[cells] >= 0
        keys = cells * self.totals.shape[1] + self.gene_of[genes]
        self.repeats.append((keys[is_used], slab.values[entries][is_used]))

    def _refuse(self, slab: Slab) -> None:
        entry = np.flatnonzero(~(np.isfinite(slab.values) & (slab.values >= 0)))[0]
        profile, gene = map(int, slab.coordinates(entry))
        matrix = self.matrix
        raise refuse_value(
            *(slab.values[entry], matrix.genes[gene], repr(matrix.read_profiles()[profile])),
            *(matrix.name, matrix.remedy("--layer")),
        )


@kernel
def _add(
    order: np.ndarray,
    targets: np.ndarray,
    pointers: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    index_to: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    for line in order:
        total, square = totals[targets[line]], squares[targets[line]]
        # Unsigned indices spare the check for negative ones.
        for entry in range(np.uint64(pointers[line]), np.uint64(pointers[line + 1])):
            place = index_to[np.uint32(indices[entry])]
            if place >= 0:
                value = np.float64(values[entry])
                total[np.uint32(place)] += value
                square[np.uint32(place)] += value * value
