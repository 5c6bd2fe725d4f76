"""Which pairs of a large network are worth solving for, judged by one matrix product.

A correlation in any type shows in the residuals' plain correlation too. Among many pairs only a
large z-score can be an edge, so those with a small plain one are dismissed. A regular sample of
them is still solved for, to stand for the others when pairs are counted.
"""

import math

import numpy as np
from scipy.special import ndtri

from detrem_dask.numerics.jit import kernel

# So many pairs take about a second. The least share keeps |z| ≥ 2.6, which a pair nearly always
# has if its own type's z-score is the 5.5 or so that an edge then needs.
_PAIRS, _LEAST_SHARE = 2_000_000, 0.01
_KEPT_FOR_ONE_SAMPLED = 4


def dismissal(genes: int) -> tuple[float, int]:
    """The least plain |z| of a pair that is kept, and the dismissed pairs for each one sampled."""
    share = min(max(_PAIRS / max(math.comb(genes, 2), 1), _LEAST_SHARE), 1)
    return float(-ndtri(share / 2)), math.ceil(_KEPT_FOR_ONE_SAMPLED / share)


def solved_share(genes: int) -> float:
    """Of the pairs, if few are correlated."""
    least, step = dismissal(genes)
    return min(math.erfc(least / math.sqrt(2)) + 1 / step, 1)


@kernel
def select_pairs(
    z: np.ndarray, first_row: int, first_column: int, least: float, step: int
) -> tuple[np.ndarray, np.ndarray]:
    """The flat places in a tile `z` of the pairs that are kept, and of the dismissed sample.

    Only pairs above the whole network's diagonal count. The sample goes by the genes' positions
    in the network, so it is the same for any tiles.
    """
    rows, columns = z.shape
    kept, sampled = np.empty(z.size + 1, np.int32), np.empty(rows * (columns // step + 1), np.int32)
    limit, kept_count, sampled_count = z.dtype.type(least), 0, 0
    for i in range(rows):
        row, start = z[i], min(max(first_row + i + 1 - first_column, 0), columns)
        for j in range(start, columns):
            kept[kept_count] = i * columns + j
            kept_count += abs(row[j]) >= limit
        for j in range(start + -(first_row + i + first_column + start) % step, columns, step):
            if abs(row[j]) < limit:
                sampled[sampled_count] = i * columns + j
                sampled_count += 1
    return kept[:kept_count], sampled[:sampled_count]
