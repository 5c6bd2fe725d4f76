"""Size factors, which take sequencing depth out of a cohort."""

import numpy as np


def anchor_genes(profiles: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Positions of the better-expressed half of the expressed genes."""
    level = proportions.mean(axis=0) @ profiles
    return np.flatnonzero(level >= np.median(level[level > 0]))


def median_ratios(shares: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each sample's median of observed over expected, on the genes where both are positive.

    Both are (sample, gene). Because `expected` follows the sample's own mixture of cell types,
    a difference in composition is not taken for a difference in depth.
    """
    medians = np.ones(len(shares))
    for sample, (observed, fitted) in enumerate(zip(shares, expected, strict=True)):
        both = (observed > 0) & (fitted > 0)
        if both.any():
            medians[sample] = np.median(observed[both] / fitted[both])
    return medians
