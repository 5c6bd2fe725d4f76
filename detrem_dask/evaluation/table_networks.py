"""Users' tables as networks, to score or to score against."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from detrem_dask.data.held import HeldArrays
from detrem_dask.data.network import BULK, ROUNDING, Network
from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables.table import Columns, require_unique
from detrem_dask.io.tables.table_forms import open_table

_EDGE_COLUMNS = ["gene_a", "gene_b", "correlation"]


class TableNetwork(Network):
    """The one type BULK stands for any. A sparse matrix has one more gene and type, for −1."""

    def __init__(self, genes: list[str], cell_types: list[str], matrices: Sequence[Any]) -> None:
        labels = xr.Dataset(coords={"gene": genes, "cell_type": cell_types})
        super().__init__(HeldArrays(labels, "network"))
        self._matrices, self.is_edge_list = matrices, sp.issparse(matrices[0])

    def block(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        block = self._matrices[cell_type][rows][:, columns]
        return block.toarray() if self.is_edge_list else block


def matrix_networks(source: Any, options: TableOptions) -> Network:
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
    if np.abs(values - values.T).max() > ROUNDING:
        raise InputError(f"{table.name} is not symmetric. Give both triangles.")
    return TableNetwork(genes, [BULK], [values])


def edge_networks(source: Any, options: TableOptions) -> Network:
    """A table as `edges` writes it. A pair may come in either order, or in both."""
    table = open_table(source, options, headed=True)
    if missing := [name for name in _EDGE_COLUMNS if name not in table.header]:
        raise InputError(f"{table.name} lacks the columns {some(missing)}.")
    if not table.head:
        return TableNetwork([], [], [sp.csr_array((1, 1))])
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
    if len(unsure := pairs.index[pairs["max"] - pairs["min"] > ROUNDING]):
        pair = some(genes[list(unsure[0][1:])])
        raise InputError(f"{table.name} gives the pair {pair} two different correlations.")
    kinds, first, second = (pairs.index.get_level_values(n).to_numpy(int) for n in range(3))
    values, shape = pairs["max"].to_numpy(), (len(genes) + 1, len(genes) + 1)
    matrices = []
    for k in range(len(types) + 1):  # The last type, as the last gene, has no edges.
        own = (kinds == k) & (first != second)
        upper = sp.csr_array((values[own], (first[own], second[own])), shape)
        matrices.append(upper + upper.T)
    return TableNetwork(list(genes), list(types), matrices)


def _correlations(values: np.ndarray, name: str) -> np.ndarray:
    if (np.abs(values) > 1 + ROUNDING).any():
        raise InputError(f"{name} has values outside [-1, 1], which are not correlations.")
    return np.nan_to_num(values, copy=False)
