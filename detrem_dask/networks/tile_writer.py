"""Writing a network store: whole symmetric matrices by tile, and each tile's edges as a list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.data.network import PAIR, STEP, edge_dtype
from detrem_dask.engine import Stage, Tile
from detrem_dask.engine.storage import Labels, Store, Variable
from detrem_dask.engine.storage.chunks import SPARSE_LEVEL, ZSTD_LEVEL, encode
from detrem_dask.labels import Genes

NAME = "network.zarr"
_SPARSE = 0.02  # Of a chunk's entries
Tally = Callable[[np.ndarray], dict[str, Any]]


@dataclass(frozen=True)
class Contents:
    """All that a network store holds beside its edges."""

    genes: Genes
    cell_types: Sequence[str]
    samples: int
    values: Mapping[str, str]  # The names and descriptions of what each edge has
    precision: str
    variables: Mapping[str, Variable] = field(default_factory=dict)
    labels: Mapping[str, Labels] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)


def writing_bytes(types: int, values: int, precision: str) -> float:
    """The memory for each pair of a tile that writing it needs at worst."""
    item = np.dtype(precision).itemsize
    return 2 * types * (9 + values * item) + 3 * item + 32


def disk_bytes(genes: int, types: int, values: int, precision: str, density: float) -> float:
    """Of a network in which a share `density` of the pairs are edges."""
    item = np.dtype(precision).itemsize
    return types * genes**2 * (density * (values * item * 1.5 + 4.5) + 0.01 * values)


def tissue_density(genes: int) -> float:
    """Above the share of pairs that are edges in brain, where fewer genes are the more linked."""
    return min(1, 0.01 + 200 / genes)


def write_network(
    stage: Stage,
    contents: Contents,
    edges_of: Callable[[np.dtype, Tile], list[np.ndarray]],
    tally: Tally | None = None,
) -> None:
    """`edges_of(dtype, tile)` gives arrays that, joined, are in the order of `tile_edges`.

    What `tally` makes of a tile's edges goes into the tile's record.
    """
    genes, precision = contents.genes, contents.precision
    chunks = {"cell_type": 1, **dict.fromkeys(PAIR, stage.size)}
    labels = {"cell_type": contents.cell_types, **gene_labels(genes)}
    matrices = {
        name: Variable(("cell_type", *PAIR), text, precision, chunks)
        for name, text in contents.values.items()
    }
    stage.begin(
        {**labels, **dict.fromkeys(PAIR, genes.ids), **contents.labels},
        {**matrices, **gene_variables(genes), **contents.variables},
        {"samples": contents.samples, **contents.attributes},
        values=list(contents.values),
        precision=precision,
    )
    stage.map_tiles(partial(_write_tile, edges_of, tally), STEP)


def _write_tile(
    edges_of: Callable[[np.dtype, Tile], list[np.ndarray]],
    tally: Tally | None,
    store: Store,
    tile: Tile,
) -> dict[str, Any]:
    names, precision, size = (store.plan.layout[name] for name in ("values", "precision", "tile"))
    dtype, (_, rows, columns) = edge_dtype(names, precision), tile
    edges = np.concatenate([np.empty(0, dtype), *edges_of(dtype, tile)])
    store.save(STEP, tile.number, edges)
    row, column, types = rows.start // size, columns.start // size, store.shape("cell_type")[0]
    bounds = np.searchsorted(edges["cell_type"], np.arange(types + 1))
    for name in names:
        block = _ChunkBuffer(size, precision, is_nan=name != names[0])
        for k in range(types):
            own = edges[bounds[k] : bounds[k + 1]]
            i, j, values = own["gene_a"] - rows.start, own["gene_b"] - columns.start, own[name]
            if row == column:
                diagonal = np.arange(size if name == "correlation" else 0)
                i, j = np.concatenate([i, j, diagonal]), np.concatenate([j, i, diagonal])
                values = np.concatenate([values, values, np.ones(len(diagonal), values.dtype)])
            else:
                store.write_chunk(name, (k, column, row), block.encoded(j, i, values))
            store.write_chunk(name, (k, row, column), block.encoded(i, j, values))
    return {"edges": np.diff(bounds).tolist()} | (tally(edges) if tally else {})


class _ChunkBuffer:
    """One chunk's buffer, which holds 0 or NaN between uses."""

    def __init__(self, size: int, precision: str, is_nan: bool) -> None:
        self._values = np.empty((size, size), precision)
        self._values.view(np.uint8).fill(255 if is_nan else 0)  # All ones is a NaN.
        self._elsewhere = self._values[0, 0]

    @cached_property
    def _empty(self) -> bytes:
        return encode(self._values)

    def encoded(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> bytes:
        if not len(values):
            return self._empty
        places, flat = i.astype(np.intp) * len(self._values) + j, self._values.reshape(-1)
        flat[places] = values
        is_sparse = len(values) < _SPARSE * flat.size
        content = encode(self._values, level=SPARSE_LEVEL if is_sparse else ZSTD_LEVEL)
        flat[places] = self._elsewhere
        return content
