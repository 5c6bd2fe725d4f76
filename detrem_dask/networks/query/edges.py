"""Queries over a network's edges, in at most one pass over its tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.gene_lists import load_gene_list
from detrem_dask.data.network import Network
from detrem_dask.data.results import open_results
from detrem_dask.io.matching import find_genes
from detrem_dask.networks.query.edge_options import EdgeQuery, EdgeSelection
from detrem_dask.networks.query.evidence import error_name

if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse


@dataclass(frozen=True)
class Edges:
    """The edges that a query picks. The masks are by type and by gene."""

    network: Network
    query: EdgeQuery
    types: np.ndarray
    among: np.ndarray
    touching: np.ndarray

    def batches(self) -> Iterator[np.ndarray]:
        """Arrays of `network.dtype`: one a tile, or the strongest edges in order."""
        return self._by_tile() if self.query.top is None else iter([self._strongest])

    def array(self) -> np.ndarray:
        return np.concatenate([np.empty(0, self.network.dtype), *self.batches()])

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        edges = self.array()
        columns: dict[str, Any] = {name: edges[name] for name in edges.dtype.names or ()}
        for name, labels in self.labels.items():
            columns[name] = np.array(labels, object)[edges[name]]
        return pd.DataFrame(columns)

    def sparse(self) -> "scipy.sparse.csr_array":
        """The first value of each edge, in both triangles. Meant for one type."""
        from scipy.sparse import csr_array

        edges, genes = self.array(), self.network.tiling.genes
        places = edges["gene_a"], edges["gene_b"]
        upper = csr_array((edges[self.network.values[0]], places), shape=(genes, genes))
        return (upper + upper.T).tocsr()

    @property
    def labels(self) -> dict[str, list[str]]:
        """What the positions in each key column stand for."""
        genes = self.network.genes.ids
        return {"cell_type": self.network.cell_types, "gene_a": genes, "gene_b": genes}

    def _by_tile(self) -> Iterator[np.ndarray]:
        network = self.network
        for index in network.tiles_with(self.types):
            sides = network.tiling.tile(index)
            if all(self.among[side].any() for side in sides) and any(
                self.touching[side].any() for side in sides
            ):
                yield self._chosen(network.tile_edges(index))

    def _chosen(self, edges: np.ndarray) -> np.ndarray:
        if not self.among.all():
            edges = edges[self.among[edges["gene_a"]]]
            edges = edges[self.among[edges["gene_b"]]]
        if not self.touching.all():
            edges = edges[self.touching[edges["gene_a"]] | self.touching[edges["gene_b"]]]
        if self.query.specific:
            pairs = edges["gene_a"].astype(np.int64) * len(self.among) + edges["gene_b"]
            _, which, counts = np.unique(pairs, return_inverse=True, return_counts=True)
            edges = edges[counts[which] == 1]
        if not self.types.all():
            edges = edges[self.types[edges["cell_type"]]]
        if self.query.min_correlation:
            edges = edges[self._strength(edges) >= self.query.min_correlation]
        return edges

    def _strength(self, edges: np.ndarray) -> np.ndarray:
        return np.abs(edges[self.network.values[0]])

    @cached_property
    def _strongest(self) -> np.ndarray:
        count, least = self.query.top or 0, 0.0
        parts = [np.empty(0, self.network.dtype)]
        for edges in self._by_tile():
            parts.append(edges[self._strength(edges) >= least])
            if sum(map(len, parts)) > 2 * count:
                parts = [self._ranked(np.concatenate(parts), count)]
                least = float(self._strength(parts[0])[-1])
        return self._ranked(np.concatenate(parts), count)

    def _ranked(self, edges: np.ndarray, count: int) -> np.ndarray:
        """Ties go by precision, then by type and genes, so that the tile size does not matter."""
        if len(edges) > count:
            strength = self._strength(edges)
            edges = edges[strength >= np.partition(strength, -count)[-count]]
        ties = filter(None, ["gene_b", "gene_a", "cell_type", error_name(self.network)])
        keys = *(edges[name] for name in ties), -self._strength(edges)
        return edges[np.lexsort(keys)[:count]]


def select_edges(options: EdgeSelection) -> Edges:
    network = open_results(options.folder).network()
    types = np.zeros(len(network.cell_types), bool)
    types[type_positions(options.cell_types, network.cell_types, "--cell-types")] = True
    among = None if options.genes is None else load_gene_list(options.genes, options, network.genes)
    masks = _gene_mask(network, among, least=2), _gene_mask(network, options.neighbours, least=1)
    return Edges(network, options, types, *masks)


def _gene_mask(network: Network, wanted: Any, least: int) -> np.ndarray:
    mask = np.full(network.tiling.genes, wanted is None)
    if wanted is not None:
        mask[find_genes(list(wanted), network.genes, "the network", least=least)] = True
    return mask
