"""The order of a heat map's genes, as WGCNA clusters them (Langfelder and Horvath 2008)."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

# WGCNA's default soft threshold for an unsigned network
POWER = 6


def topological_overlap(correlation: np.ndarray) -> np.ndarray:
    """(Σ_u a_iu a_uj + a_ij) / (min(k_i, k_j) + 1 − a_ij), for a = |r|^POWER and k = Σ a."""
    adjacency = np.abs(np.nan_to_num(correlation).astype(np.float64)) ** POWER
    np.fill_diagonal(adjacency, 0)
    connectivity = adjacency.sum(axis=1)
    least = np.minimum.outer(connectivity, connectivity)
    overlap = (adjacency @ adjacency + adjacency) / (least + 1 - adjacency)
    np.fill_diagonal(overlap, 1)
    return overlap


def overlap_order(correlation: np.ndarray) -> np.ndarray:
    """The leaves of the average-linkage tree on 1 − overlap."""
    distance = squareform(np.maximum(1 - topological_overlap(correlation), 0), checks=False)
    return leaves_list(linkage(distance, "average"))
