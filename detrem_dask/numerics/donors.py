"""What repeated samples from one donor do to the variance of a pair's estimate."""

import numpy as np
from scipy.sparse import csr_array


def repeat_factors(residuals: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """d for each row of `residuals` (gene, sample): a pair's variance grows by 1 + d·d′.

    For independent genes, Var Σ y·y′ = n + m·c·c′, where m counts the ordered pairs of samples
    from one donor and c is a gene's correlation within such pairs.
    """
    count = len(donors)
    pairs = _repeated_pairs(donors)
    if not pairs:
        return np.zeros(len(residuals))
    sums = residuals @ csr_array((np.ones(count), (np.arange(count), donors)))
    squares = np.einsum("gs,gs->g", residuals, residuals)
    within = ((sums**2).sum(axis=1) - squares) / pairs
    correlation = np.divide(within * count, squares, out=np.zeros(len(sums)), where=squares > 0)
    return np.sqrt(pairs / count) * np.clip(correlation, 0, 1)


def mean_inflation(repeats: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """The factor 1 + m·c/n by which the variance of each gene's mean grows."""
    return 1 + repeats * np.sqrt(_repeated_pairs(donors) / len(donors))


def _repeated_pairs(donors: np.ndarray) -> int:
    sizes = np.bincount(donors)
    return int(sizes @ (sizes - 1))
