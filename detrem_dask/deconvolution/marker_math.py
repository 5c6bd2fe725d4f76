"""Genes that tell cell types apart."""

import numpy as np

# Added to both sides of a ratio, in units of the average gene, so that a few stray counts do
# not make a marker.
_PSEUDOCOUNT = 0.1


def mean_ratio_markers(abundance: np.ndarray, count: int) -> np.ndarray:
    """Sorted positions of each type's `count` best genes in `abundance` (cell_type, gene).

    A gene belongs to the type that expresses it most, and is ranked by that type's mean over the
    next highest type's.
    """
    first, second = np.zeros((2, abundance.shape[1]))
    for row in abundance:
        second = np.maximum(second, np.minimum(first, row))
        first = np.maximum(first, row)
    pseudocount = _PSEUDOCOUNT * abundance.mean()
    ratio = (first + pseudocount) / (second + pseudocount)
    chosen, is_free = [], first > 0
    for row in abundance:
        genes = np.flatnonzero(is_free & (row == first))
        is_free[genes] = False
        if len(genes) > count:  # Sort only the best, and whatever ties with the last of them.
            genes = genes[ratio[genes] >= np.partition(ratio[genes], -count)[-count]]
        chosen.append(genes[np.lexsort((-first[genes], -ratio[genes]))][:count])
    return np.sort(np.concatenate(chosen))
