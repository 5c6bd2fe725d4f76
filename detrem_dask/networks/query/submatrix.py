"""A gene set's dense matrices, from the few tiles that hold its pairs."""

from collections.abc import Sequence

import numpy as np

from detrem_dask.data.network import Network
from detrem_dask.networks.query.edge_options import EdgeQuery
from detrem_dask.networks.query.edges import Edges


def submatrix(
    network: Network, genes: Sequence[int] | np.ndarray, types: Sequence[int] | None = None
) -> np.ndarray:
    """The first of `network.values` as (cell_type, gene, gene), in the order given.

    `genes` and `types` are distinct positions. A correlation's diagonal is 1, and any other's 0.
    """
    types = range(len(network.cell_types)) if types is None else types
    gene_place = _places(genes, network.tiling.genes)
    type_place = _places(types, len(network.cell_types))
    name, among = network.values[0], gene_place >= 0
    matrices = np.zeros((len(types), len(genes), len(genes)), network.dtype[name])
    query = Edges(network, EdgeQuery.parse({}), type_place >= 0, among, np.ones_like(among))
    for edges in query.batches():
        k = type_place[edges["cell_type"]]
        i, j = gene_place[edges["gene_a"]], gene_place[edges["gene_b"]]
        matrices[k, i, j] = matrices[k, j, i] = edges[name]
    if name == "correlation":
        np.einsum("kii->ki", matrices)[:] = 1
    return matrices


def _places(chosen: Sequence[int] | np.ndarray, count: int) -> np.ndarray:
    """Each position's place among the chosen, or -1."""
    places = np.full(count, -1)
    places[np.asarray(chosen, np.intp)] = np.arange(len(chosen))
    return places
