"""Each type's modules and hubs, in at most three passes over a network's edge lists."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.network import Network
from detrem_dask.data.results import Results
from detrem_dask.networks.modules import community_math
from detrem_dask.networks.modules.module_options import ModuleOptions
from detrem_dask.networks.modules.reference_levels import LOW_LEVEL, reference_levels
from detrem_dask.networks.query.evidence import firm_edges

# A type with more edges than this many a gene is searched on a sample of them.
EDGES_PER_GENE = 50


def module_table(folder: Results, network: Network, options: ModuleOptions) -> pd.DataFrame:
    """A row for each gene of each module. Modules go by size, and their genes hubs first."""
    types = type_positions(options.cell_types, network.cell_types, "--cell-types")
    shape = len(network.cell_types), network.tiling.genes
    module, direction = np.zeros(shape, np.int32), np.zeros(shape, np.int8)
    for k, signed, links in _sampled_graphs(network, types, options.seed):
        found = community_math.find_modules(
            abs(signed), links, min_size=options.min_size, merge=options.merge, seed=options.seed
        )
        for number, genes in enumerate(found, 1):
            module[k, genes] = number
            direction[k, genes] = community_math.directions(signed[genes][:, genes])
    degree, connectivity = _links_within(network, module)
    kind, gene = np.nonzero(module)
    order = np.lexsort((-connectivity[kind, gene].round(6), module[kind, gene], kind))
    rows = kind[order], gene[order]
    levels = reference_levels(folder, network.cell_types, network.genes.ids).to_numpy()
    table = pd.DataFrame(
        {
            "cell_type": np.array(network.cell_types, object)[rows[0]],
            "module": module[rows],
            "gene": np.array(network.genes.ids, object)[rows[1]],
            "edges": degree[rows],
            "connectivity": connectivity[rows].round(6),
            "direction": direction[rows],
            "reference_level": levels[rows].round(3),
        }
    )
    table.insert(3, "hub_rank", table.groupby(["cell_type", "module"]).cumcount() + 1)
    return table


def is_doubtful(table: pd.DataFrame) -> pd.Series:
    """For each row, whether the reference says that its type barely expresses its module."""
    return table.groupby(["cell_type", "module"])["reference_level"].transform("median") < LOW_LEVEL


def _sampled_graphs(
    network: Network, types: Sequence[int], seed: int
) -> Iterator[tuple[int, csr_array, csr_array]]:
    """Each type's r·|r| and its count of edges. A sampled edge stands for those left out."""
    genes, value = network.tiling.genes, network.values[0]
    counts = network.edge_counts
    strength = {k: np.zeros(genes) for k in types if counts[k] > EDGES_PER_GENE * genes}
    for k, edges in firm_edges(network, list(strength)):
        _add_to_both_genes(strength[k], edges, np.square(edges[value], dtype=np.float64))
    kept: dict[int, list[tuple[np.ndarray, ...]]] = {}
    for k, edges in firm_edges(network, types):
        a, b, r = edges["gene_a"], edges["gene_b"], edges[value]
        chance, is_kept = np.ones(len(r)), r * r > 0
        if k in strength:
            chance = community_math.sampling_chance(
                r * r, strength[k][a], strength[k][b], EDGES_PER_GENE
            )
            is_kept &= community_math.pair_uniforms(a, b, seed) < chance
        columns = a[is_kept], b[is_kept], r[is_kept], (1 / chance[is_kept]).astype(np.float32)
        kept.setdefault(k, []).append(columns)
    for k in sorted(kept):
        a, b, r, links = map(np.concatenate, zip(*kept.pop(k), strict=True))
        signed = links * r * np.abs(r, dtype=np.float64)
        yield k, _symmetric(a, b, signed, genes), _symmetric(a, b, links, genes)


def _symmetric(a: np.ndarray, b: np.ndarray, values: np.ndarray, genes: int) -> csr_array:
    upper = csr_array((values, (a, b)), shape=(genes, genes))
    return (upper + upper.T).tocsr()


def _links_within(network: Network, module: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each gene's edges within its module, and the sum of their |r|."""
    degree, connectivity = np.zeros(module.shape, np.int64), np.zeros(module.shape)
    for k, edges in firm_edges(network, np.flatnonzero(module.any(axis=1)).tolist()):
        own = edges[module[k][edges["gene_a"]] == module[k][edges["gene_b"]]]
        _add_to_both_genes(degree[k], own, None)
        _add_to_both_genes(connectivity[k], own, np.abs(own[network.values[0]], dtype=np.float64))
    return degree, connectivity


def _add_to_both_genes(totals: np.ndarray, edges: np.ndarray, weights: np.ndarray | None) -> None:
    for side in ("gene_a", "gene_b"):
        totals += np.bincount(edges[side], weights, len(totals))
