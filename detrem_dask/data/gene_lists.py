"""The one loader of the gene lists that options name."""

from typing import Any

import numpy as np

from detrem_dask.engine.storage import fetched
from detrem_dask.io.matching import find_genes
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.labels import Genes


def load_gene_list(source: Any, options: TableOptions, among: Genes | None = None) -> list[str]:
    """From a table, the column that has the most of the genes `among`."""
    from detrem_dask.io.sheets import read_gene_list

    with fetched(source) as local:
        return read_gene_list(local, options, among)


def listed_genes(source: Any, options: TableOptions, among: Genes, what: str) -> np.ndarray:
    """A list's positions `among` the genes of `what`, in its own order. All, without a list."""
    if source is None:
        return np.arange(len(among))
    return find_genes(load_gene_list(source, options, among), among, what)
