"""Genes that tell cell types apart."""

import numpy as np

# Added to both sides of a ratio, in units of the average gene, so that a few stray counts do
# not make a marker.
_PSEUDOCOUNT = 0.1


def ranked_markers(
    abundance: np.ndarray, count: int, pseudocount: float = _PSEUDOCOUNT
) -> list[np.ndarray]:
    """Positions of each type's `count` best genes in `abundance` (cell_type, gene), best first.

    A gene belongs to the type that expresses it most, and is ranked by that type's mean over the
    next highest type's.
    """
    first, second = two_highest(abundance)
    added = pseudocount * abundance.mean()
    ratio = (first + added) / (second + added)
    chosen, is_free = [], first > 0
    for row in abundance:
        genes = np.flatnonzero(is_free & (row == first))
        is_free[genes] = False
        if len(genes) > count:  # Sort only the best, and whatever ties with the last of them.
            genes = genes[ratio[genes] >= np.partition(ratio[genes], -count)[-count]]
        chosen.append(genes[np.lexsort((-first[genes], -ratio[genes]))][:count])
    return chosen


def mean_ratio_markers(abundance: np.ndarray, count: int) -> np.ndarray:
    """The sorted positions of all types' `ranked_markers`."""
    return np.sort(np.concatenate(ranked_markers(abundance, count)))


def two_highest(abundance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's level in the type that expresses it most, and in the next."""
    first, second = np.zeros((2, abundance.shape[1]))
    for row in abundance:
        second = np.maximum(second, np.minimum(first, row))
        first = np.maximum(first, row)
    return first, second
