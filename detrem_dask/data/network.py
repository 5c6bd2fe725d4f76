"""A network: a symmetric matrix for each cell type, read by block or as edges by tile."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.data.genes import read_genes
from detrem_dask.engine import Tiling
from detrem_dask.engine.storage import Arrays, Store
from detrem_dask.errors import InputError

STEP = "tile"
PAIR = ("gene_a", "gene_b")
# Positions among the network's types and genes, with gene_a < gene_b.
KEYS = [("cell_type", "u1"), ("gene_a", "i4"), ("gene_b", "i4")]
BULK = "bulk"  # The one type of a network or a design that has no proportions
TISSUE_WIDE = "tissue-wide"  # In place of a type, for a module that belongs to no one type
VALUES = ("correlation", "difference", "null_standard_error", "standard_error", "q_value")
ROUNDING = 1e-4  # Tables round their numbers.


def edge_dtype(values: Sequence[str], precision: str) -> np.dtype:
    return np.dtype([*KEYS, *((name, precision) for name in values)])


def make_edges(dtype: np.dtype, cell_type: Any, *columns: np.ndarray) -> np.ndarray:
    """`columns` are gene_a, gene_b and the values."""
    edges = np.empty(len(columns[0]), dtype)
    for name, field in zip(dtype.names or (), (cell_type, *columns), strict=True):
        edges[name] = field
    return edges


class Network(ABC):
    """A subclass gives `block`, and may have a quicker way to the edges."""

    # What each edge has. The first is 0 where there is no edge, and the others are NaN.
    values: Sequence[str] = ("correlation",)
    precision, tile_size = "float64", 1024
    # An edge list leaves out genes and types that have no edge. Position −1 stands for them.
    is_edge_list = False

    def __init__(self, store: Arrays) -> None:
        self.store = store  # Its labels, and what else it says of genes and types
        self.genes, self.cell_types = read_genes(store), store.labels("cell_type")

    @abstractmethod
    def block(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """One of `values`, for the genes at two sets of positions."""

    @property
    def tiling(self) -> Tiling:
        return Tiling(len(self.genes), self.tile_size)

    @property
    def dtype(self) -> np.dtype:
        return edge_dtype(self.values, self.precision)

    @cached_property
    def estimable(self) -> np.ndarray:
        """(cell_type, gene)"""
        if "estimable" in self.store:
            return np.nan_to_num(self.store.read("estimable")).astype(bool)
        return np.ones((len(self.cell_types), len(self.genes)), bool)

    @cached_property
    def edge_counts(self) -> np.ndarray:
        types, tiles = len(self.cell_types), map(self.tile_edges, range(len(self.tiling)))
        return np.sum([np.bincount(edges["cell_type"], minlength=types) for edges in tiles], axis=0)

    def tiles_with(self, types: Any) -> Sequence[int]:
        """The tiles that may have an edge in one of `types`, given as positions or a mask."""
        return range(len(self.tiling))

    def tile_edges(self, index: int) -> np.ndarray:
        """One tile's edges, ordered by type, then gene_a, then gene_b."""
        rows, columns = (np.arange(side.start, side.stop) for side in self.tiling.tile(index))
        parts = [np.empty(0, self.dtype)]
        for k in range(len(self.cell_types)):
            first = self.block(self.values[0], k, rows, columns)
            if len((places := np.nonzero((first != 0) & (rows[:, None] < columns)))[0]):
                blocks = first, *(self.block(name, k, rows, columns) for name in self.values[1:])
                genes = rows[places[0]], columns[places[1]]
                parts.append(make_edges(self.dtype, k, *genes, *(own[places] for own in blocks)))
        return np.concatenate(parts)


class StoredNetwork(Network):
    """A store of ours, which keeps each tile's edges as a list too."""

    store: Store

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.values, self.precision, self.tile_size = (
            store.plan.layout[name] for name in ("values", "precision", "tile")
        )

    def block(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        return self.store.read(value, (cell_type, rows, columns))

    @cached_property
    def _tile_counts(self) -> np.ndarray:
        return np.array([result["edges"] for result in self.store.results(STEP)], np.int64)

    @cached_property
    def edge_counts(self) -> np.ndarray:
        return self._tile_counts.sum(axis=0)

    def tiles_with(self, types: Any) -> Sequence[int]:
        return np.flatnonzero(self._tile_counts[:, types].any(axis=1)).tolist()

    def tile_edges(self, index: int) -> np.ndarray:
        return self.store.load(STEP, index)


class HeldNetwork(Network):
    """A user's Dataset. Its two axes may hold different genes, and NaN is no edge."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        dataset = store.dataset
        found = [
            name for name, own in dataset.data_vars.items() if own.dims == ("cell_type", *PAIR)
        ]
        self.values = list(dict.fromkeys([name for name in VALUES if name in found] + found))
        if not {*self.values[:1]} & {*VALUES[:2]}:
            raise InputError(f"{store.location} has no correlation(cell_type, gene_a, gene_b).")
        first = dataset[self.values[0]]
        self.precision = "float32" if first.dtype == np.float32 else "float64"
        # The same tiles as its store give the same order of edges.
        chunk = first.encoding.get("preferred_chunks", {}).get("gene_a", self.tile_size)
        self.tile_size = min(chunk, 2 * self.tile_size)
        self._places = [dataset.get_index(n).get_indexer(dataset.get_index("gene")) for n in PAIR]

    def block(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        own = self._read(value, cell_type, rows, columns)
        mirror = self._read(value, cell_type, columns, rows).T
        if value == self.values[0] and len(uneven := np.argwhere(abs(own - mirror) > ROUNDING)):
            a, b = self.genes.ids[rows[uneven[0, 0]]], self.genes.ids[columns[uneven[0, 1]]]
            raise InputError(
                f"{self.store.location} gives {a!r} and {b!r} two different values in "
                f"{self.cell_types[cell_type]!r}. Change both triangles, or make one NaN."
            )
        own = np.where(np.isnan(own), mirror, own)
        return np.nan_to_num(own, copy=False) if value == self.values[0] else own

    def _read(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        a, b = self._places[0][rows], self._places[1][columns]
        given = self.store.read(value, (cell_type, a[a >= 0], b[b >= 0]))
        if given.shape == (len(a), len(b)):
            return given.astype(self.precision, copy=False)
        block = np.full((len(a), len(b)), np.nan, self.precision)
        block[np.ix_(a >= 0, b >= 0)] = given
        return block


def as_network(store: Arrays) -> Network:
    return StoredNetwork(store) if isinstance(store, Store) else HeldNetwork(store)
