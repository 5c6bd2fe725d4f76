"""A network's modules and hubs: those that it learned, or else the communities of its edges."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.network import TISSUE_WIDE, Network
from detrem_dask.data.results import Results
from detrem_dask.networks.factors.loading_math import CORE_LOADING
from detrem_dask.networks.modules import community_math
from detrem_dask.networks.modules.module_options import ModuleOptions
from detrem_dask.networks.modules.reference_levels import LOW_LEVEL, reference_levels
from detrem_dask.networks.query.evidence import firm_edges

# A type with more edges than this many a gene is searched on a sample of them.
EDGES_PER_GENE = 50
_COLUMNS = [
    "cell_type",
    "module",
    "gene",
    "hub_rank",
    "edges",
    "connectivity",
    "direction",
    "reference_level",
    "loading",
]


def has_learned_modules(network: Network) -> bool:
    return "module_loading" in network.store


def module_table(folder: Results, network: Network, options: ModuleOptions) -> pd.DataFrame:
    """A row for each gene of each module. Modules go by type and size, their genes hubs first."""
    homes = [*network.cell_types, *[TISSUE_WIDE] * has_learned_modules(network)]
    types = type_positions(options.cell_types, homes, "--cell-types")
    find = _learned if has_learned_modules(network) else _communities
    table = find(network, types, options)
    kind, gene = table["kind"].to_numpy(), table["gene"].to_numpy()
    module = np.zeros((len(network.cell_types) + 1, len(network.genes)), np.int32)
    module[kind, gene] = table["module"]
    # The last row is for the tissue-wide modules, which have no edges and no level.
    degree, connectivity = (
        np.pad(a, [(0, 1), (0, 0)]) for a in _links_within(network, module[:-1])
    )
    levels = reference_levels(folder, homes, network.genes.ids).to_numpy()
    table = table.assign(
        cell_type=np.array(homes, object)[kind],
        gene=np.array(network.genes.ids, object)[gene],
        edges=degree[kind, gene],
        connectivity=connectivity[kind, gene].round(6),
        reference_level=levels[kind, gene].round(3),
    )
    strength = "strength" if "strength" in table else "connectivity"
    table = table.iloc[np.lexsort((-table[strength], table["module"], kind))]
    table["hub_rank"] = table.groupby(["cell_type", "module"]).cumcount() + 1
    return table.reindex(columns=_COLUMNS).reset_index(drop=True)


def is_doubtful(table: pd.DataFrame) -> pd.Series:
    """For each row, whether the reference says that its type barely expresses its module."""
    return table.groupby(["cell_type", "module"])["reference_level"].transform("median") < LOW_LEVEL


def _learned(network: Network, types: Sequence[int], options: ModuleOptions) -> pd.DataFrame:
    """Within a type, a gene is listed in the module that it follows most."""
    store, wide = network.store, len(network.cell_types)
    loading, numbers = np.nan_to_num(store.read("module_loading")), store.read("module")
    places = {name: k for k, name in enumerate([*network.cell_types, TISSUE_WIDE])}
    kinds = np.array([places.get(name, -1) for name in store.labels("module_cell_type")], int)
    size = np.abs(loading)
    is_listed = (size >= CORE_LOADING) & np.isin(kinds, types)[:, None]
    for k in set(kinds.tolist()) - {wide}:
        own = np.flatnonzero(kinds == k)
        is_listed[own] &= own[:, None] == own[size[own].argmax(axis=0)]
    row, gene = np.nonzero(is_listed & (is_listed.sum(axis=1) >= options.min_size)[:, None])
    share = np.ones((wide + 1, len(network.genes)))
    if "expression_share" in store:
        share[:wide] = store.read("expression_share")
    return pd.DataFrame(
        {
            "kind": kinds[row],
            "module": numbers[row],
            "gene": gene,
            "direction": np.sign(loading[row, gene]).astype(np.int8),
            "loading": loading[row, gene].astype(float).round(4),
            # A gene that other types express too is a poor name for a type's module.
            "strength": size[row, gene] * np.sqrt(share[kinds[row], gene]),
        }
    )


def _communities(network: Network, types: Sequence[int], options: ModuleOptions) -> pd.DataFrame:
    shape = len(network.cell_types), len(network.genes)
    module, direction = np.zeros(shape, np.int32), np.zeros(shape, np.int8)
    for k, signed, links in _sampled_graphs(network, types, options.seed):
        found = community_math.find_modules(
            abs(signed), links, min_size=options.min_size, merge=options.merge, seed=options.seed
        )
        for number, genes in enumerate(found, 1):
            module[k, genes] = number
            direction[k, genes] = community_math.directions(signed[genes][:, genes])
    kind, gene = rows = np.nonzero(module)
    return pd.DataFrame(
        {"kind": kind, "module": module[rows], "gene": gene, "direction": direction[rows]}
    )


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
