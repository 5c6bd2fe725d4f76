"""Networks to score or to score against: our stores, a simulation's truth, and users' tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.store import Store, is_ours, open_finished
from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import Columns, require_unique
from detrem_dask.io.table_forms import open_table
from detrem_dask.preparation.design import BULK
from detrem_dask.simulate.truth_store import read_networks

_EDGE_COLUMNS = ["gene_a", "gene_b", "correlation"]
# Tables round their numbers.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Networks:
    """Cheap to send to a worker, unless it holds a table. The one type BULK stands for any."""

    genes: list[str]
    cell_types: list[str]
    tile: Callable[[int, np.ndarray, np.ndarray], np.ndarray]  # By type, rows and columns
    # An edge list leaves out genes and types that have no edge. Position −1 stands for them.
    is_edge_list: bool = False
    tile_size: int | None = None

    def type_position(self, name: str) -> int:
        if self.cell_types == [BULK]:
            return 0
        return self.cell_types.index(name) if name in self.cell_types else -1

    def gene_positions(self, genes: list[str]) -> np.ndarray:
        return pd.Index(self.genes).get_indexer(genes)


def stores_at(source: Any) -> dict[str, Store]:
    """The store that `source` is, or those to score that its folder holds, by kind."""
    if not isinstance(source, str):
        return {}
    location = files.resolve(source)
    names = [f"{kind}.zarr" for kind in ("truth", "network", "deconvolution")]
    places = [location] if is_ours(location) else [files.join(location, name) for name in names]
    stores = [open_finished(place) for place in places if is_ours(place)]
    if not stores and set(files.names(location)) - {location.rpartition("/")[2]}:
        raise InputError(f"{source} holds no result or truth. `detrem-dask status` tells more.")
    return {store.attributes["kind"]: store for store in stores}


def stored_networks(store: Store, group: str) -> Networks:
    genes, types = store.labels("gene"), store.labels("cell_type")
    if store.attributes["kind"] != "truth":
        return Networks(genes, types, partial(_stored_tile, store), tile_size=store.layout["tile"])
    if group not in store.labels("group"):
        raise InputError(f"--group is {group}, but {store.location} has one group only.")
    return Networks(genes, types, read_networks(store, store.labels("group").index(group)).tile)


def matrix_networks(source: Any, options: TableOptions) -> Networks:
    """A table of genes by genes. A missing value is no edge."""
    table = open_table(source, options, headed=True)
    table.require_rows()
    key, *columns = table.filled_columns()
    block = table.read(Columns([key], columns))
    genes, headings = block.texts[0], table.names(columns)
    require_unique(genes, "gene", table.name)
    if sorted(genes) != sorted(headings):
        raise InputError(f"{table.name} must have the same genes in its rows and its columns.")
    values = _correlations(block.values[:, pd.Index(headings).get_indexer(genes)], table.name)
    if np.abs(values - values.T).max() > _ROUNDING:
        raise InputError(f"{table.name} is not symmetric. Give both triangles.")
    return Networks(genes, [BULK], partial(_matrix_tile, values))


def edge_networks(source: Any, options: TableOptions) -> Networks:
    """A table as `edges` writes it. A pair may come in either order, or in both."""
    table = open_table(source, options, headed=True)
    if missing := [name for name in _EDGE_COLUMNS if name not in table.header]:
        raise InputError(f"{table.name} lacks the columns {some(missing)}.")
    if not table.head:
        return Networks([], [], partial(_sparse_tile, [sp.csr_array((1, 1))]), is_edge_list=True)
    *labels, value = (
        table.header.index(n) for n in ["cell_type", *_EDGE_COLUMNS] if n in table.header
    )
    block = table.read(Columns(labels, [value]))
    *typed, gene_a, gene_b = block.texts
    ends, genes = pd.factorize(np.array(gene_a + gene_b, object))
    kinds, types = pd.factorize(np.array(typed[0] if typed else [BULK] * len(gene_a), object))
    first, second = np.sort(ends.reshape(2, -1), axis=0)
    values = _correlations(block.values[:, 0], table.name)
    pairs = pd.Series(values).groupby([kinds, first, second]).agg(["min", "max"])
    if len(unsure := pairs.index[pairs["max"] - pairs["min"] > _ROUNDING]):
        pair = some(genes[list(unsure[0][1:])])
        raise InputError(f"{table.name} gives the pair {pair} two different correlations.")
    kinds, first, second = (pairs.index.get_level_values(n).to_numpy(int) for n in range(3))
    values, shape = pairs["max"].to_numpy(), (len(genes) + 1, len(genes) + 1)
    matrices = []
    for k in range(len(types) + 1):  # The last type, as the last gene, has no edges.
        own = (kinds == k) & (first != second)
        upper = sp.csr_array((values[own], (first[own], second[own])), shape)
        matrices.append(upper + upper.T)
    return Networks(list(genes), list(types), partial(_sparse_tile, matrices), is_edge_list=True)


def _correlations(values: np.ndarray, name: str) -> np.ndarray:
    if (np.abs(values) > 1 + _ROUNDING).any():
        raise InputError(f"{name} has values outside [-1, 1], which are not correlations.")
    return np.nan_to_num(values, copy=False)


def _stored_tile(store: Store, k: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return store.read("correlation", (k, rows, columns))


def _matrix_tile(values: np.ndarray, _: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return values[np.ix_(rows, columns)]


def _sparse_tile(matrices: list, k: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrices[k][rows][:, columns].toarray()
