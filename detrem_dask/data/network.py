"""The network store: whole symmetric matrices by tile, and each tile's edges as a list too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.data.genes import gene_labels, gene_variables, read_genes
from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.chunks import encode
from detrem_dask.engine.storage.store import Store, Variable, open_finished, open_result
from detrem_dask.engine.storage.workspace import result_stores
from detrem_dask.labels import Genes

NAME = "network.zarr"
STEP = "tile"
# Positions among the stored types and genes, with gene_a < gene_b.
KEYS = [("cell_type", "u1"), ("gene_a", "i4"), ("gene_b", "i4")]


def edge_dtype(values: Sequence[str], precision: str) -> np.dtype:
    return np.dtype([*KEYS, *((name, precision) for name in values)])


def writing_bytes(types: int, values: int, precision: str) -> float:
    """The memory for each pair of a tile that `write_tile` and its caller need at worst."""
    item = np.dtype(precision).itemsize
    return 2 * types * (9 + values * item) + 3 * item + 32


def disk_bytes(genes: int, types: int, values: int, precision: str, density: float) -> float:
    """Of a network in which a share `density` of the pairs are edges."""
    item = np.dtype(precision).itemsize
    return types * genes**2 * (density * (values * item * 1.5 + 4.5) + 0.01 * values)


@dataclass(frozen=True)
class Network:
    store: Store

    @cached_property
    def genes(self) -> Genes:
        return read_genes(self.store)

    @cached_property
    def cell_types(self) -> list[str]:
        return self.store.labels("cell_type")

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.store.layout["genes"], self.store.layout["tile"])

    @property
    def values(self) -> list[str]:
        """What each edge has. The first is 0 where there is no edge, and the others are NaN."""
        return list(self.store.layout["values"])

    @property
    def dtype(self) -> np.dtype:
        return edge_dtype(self.values, self.store.layout["precision"])

    @cached_property
    def tile_counts(self) -> np.ndarray:
        """Edges by (tile, cell_type)."""
        return np.array([result["edges"] for result in self.store.results(STEP)], np.int64)

    def tile_edges(self, index: int) -> np.ndarray:
        """One tile's edges, ordered by type, then gene_a, then gene_b."""
        return self.store.load(STEP, index)


def open_network(location: str) -> Network:
    """A finished store of edges that a user names, or the one in a folder, `network.zarr` first."""
    stores = result_stores(files.resolve(location))
    others = [store for store in stores.values() if "values" in store.layout]
    if others and NAME not in stores:
        return Network(open_finished(others[0].location))
    return Network(open_result(location, "network"))


def begin_network(
    store: Store,
    genes: Genes,
    cell_types: Sequence[str],
    tiling: Tiling,
    values: Mapping[str, str],
    precision: str,
    *,
    labels: Mapping[str, Any] | None = None,
    variables: Mapping[str, Variable] | None = None,
    steps: Mapping[str, int] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """`values` names and describes what each edge has. Each unit of STEP calls `write_tile`."""
    dims = ("cell_type", "gene_a", "gene_b")
    chunks = {"cell_type": 1, "gene_a": tiling.size, "gene_b": tiling.size}
    store.begin(
        labels={
            "cell_type": cell_types,
            **gene_labels(genes),
            "gene_a": genes.ids,
            "gene_b": genes.ids,
            **(labels or {}),
        },
        variables={
            **{name: Variable(dims, text, precision, chunks) for name, text in values.items()},
            **gene_variables(genes),
            **(variables or {}),
        },
        steps={STEP: len(tiling), **(steps or {})},
        layout={
            "tile": tiling.size,
            "genes": tiling.genes,
            "types": len(cell_types),
            "values": list(values),
            "precision": precision,
        },
        attributes=attributes,
    )


def make_edges(
    dtype: np.dtype,
    cell_type: int | np.ndarray,
    gene_a: np.ndarray,
    gene_b: np.ndarray,
    *values: np.ndarray,
) -> np.ndarray:
    edges = np.empty(len(gene_a), dtype)
    for name, field in zip(dtype.names or (), (cell_type, gene_a, gene_b, *values), strict=True):
        edges[name] = field
    return edges


def write_tile(store: Store, index: int, parts: list[np.ndarray]) -> dict[str, Any]:
    """Write a tile and its mirror from its edges, and return the unit's result.

    `parts` is emptied. Joined, it is in the order of `Network.tile_edges`.
    """
    network = Network(store)
    edges = np.concatenate([np.empty(0, network.dtype), *parts])
    parts.clear()
    store.save(STEP, index, edges)
    size, (rows, columns) = network.tiling.size, network.tiling.tile(index)
    row, column = rows.start // size, columns.start // size
    bounds = np.searchsorted(edges["cell_type"], np.arange(store.layout["types"] + 1))
    for name in network.values:
        block = _Block(size, store.layout["precision"], 0 if name == network.values[0] else np.nan)
        for k in range(store.layout["types"]):
            own = edges[bounds[k] : bounds[k + 1]]
            i, j, values = own["gene_a"] - rows.start, own["gene_b"] - columns.start, own[name]
            if row == column:
                diagonal = np.arange(size if name == "correlation" else 0)
                i, j = np.concatenate([i, j, diagonal]), np.concatenate([j, i, diagonal])
                values = np.concatenate([values, values, np.ones(len(diagonal), values.dtype)])
            else:
                store.write_chunk(name, (k, column, row), block.encoded(j, i, values))
            store.write_chunk(name, (k, row, column), block.encoded(i, j, values))
    return {"edges": np.diff(bounds).tolist()}


class _Block:
    """One chunk's buffer, which holds `elsewhere` between uses."""

    def __init__(self, size: int, precision: str, elsewhere: float) -> None:
        self._values, self._elsewhere = np.full((size, size), elsewhere, precision), elsewhere

    @cached_property
    def _empty(self) -> bytes:
        return encode(self._values)

    def encoded(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> bytes:
        if not len(values):
            return self._empty
        places, flat = i.astype(np.intp) * len(self._values) + j, self._values.reshape(-1)
        flat[places] = values
        content = encode(self._values)
        flat[places] = self._elsewhere
        return content
