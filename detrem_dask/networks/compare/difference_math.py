"""Differences between two groups of samples in pairs' correlations."""

import numpy as np

from detrem_dask.networks.calibrated.propagation_math import (
    EDGE_VARIANCE,
    bayes_factor,
    estimate_each_type,
    leave_own_prior_out,
)

# Prior chances while one type's difference is judged. No shared correlation is assumed to be 0.
_SHARED_RATE, _DIFFERENCE_RATE = 1 - 1e-6, 0.05

Normal = tuple[np.ndarray, np.ndarray]  # A group's A and b, as in `evidence.Equations`


def _joint_equations(first: Normal, second: Normal) -> Normal:
    """For the types' mean correlations c, then their differences δ, where ρ = c ∓ δ/2."""
    types = len(first[1])
    total, gap = first[0] + second[0], (second[0] - first[0]) / 2
    row, column = np.tril_indices(2 * types)
    high, low = np.maximum(row % types, column % types), np.minimum(row % types, column % types)
    block = row // types + column // types
    gram = np.vstack([total, gap, total / 4])[block * len(total) + high * (high + 1) // 2 + low]
    return gram, np.vstack([first[1] + second[1], (second[1] - first[1]) / 2])


def estimate_differences(
    first: Normal, second: Normal, edge_rate: np.ndarray, scale_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Second minus first, and its variance, both (cell_type, pair).

    Errors in the genes' variances scale a group's estimate, and so would make a shared edge look
    different. `scale_variance` is the variance of the logarithm of the two scales' ratio.
    """
    types = len(edge_rate)
    pooled, variance = estimate_each_type(first[0] + second[0], first[1] + second[1], edge_rate)
    odds = (edge_rate / (1 - edge_rate))[:, None] * bayes_factor(pooled, variance)
    kept = EDGE_VARIANCE / (EDGE_VARIANCE + variance)
    expected_square = ((kept * pooled) ** 2 + kept * variance) * odds / (1 + odds)
    extra = np.zeros((2 * types, pooled.shape[1]), pooled.dtype)
    extra[types:] = expected_square * scale_variance
    rates = np.repeat([_SHARED_RATE, _DIFFERENCE_RATE], types)
    estimate, variance = estimate_each_type(*_joint_equations(first, second), rates, extra)
    return estimate[types:], variance[types:]


def permuted_groups(in_second: np.ndarray, donors: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The real labels, then `count` shuffles, as (labelling, sample).

    Donors with samples in one group trade labels whole; one in both may have its two swapped.
    """
    share = np.bincount(donors, in_second) / np.bincount(donors)
    single, paired = np.flatnonzero(share % 1 == 0), np.flatnonzero(share % 1 > 0)
    generator = np.random.default_rng(seed)
    is_flipped = np.zeros((count + 1, len(share)), bool)
    for flips in is_flipped[1:]:
        flips[single] = generator.permutation(share[single]) != share[single]
        flips[paired] = generator.random(len(paired)) < 0.5
    return in_second ^ is_flipped[:, donors]


def squared_z_scores(residual: np.ndarray, loading: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of some pairs' differences under each labelling: (cell_type, pair, labelling).

    `residual` is y·y′ (pair, sample), `loading` is w·w′ (cell_type, pair, sample), and `labels`
    is 1 for the second group (sample, labelling).
    """
    types = len(loading)
    row, column = np.tril_indices(types)
    first, second = [], []
    for terms in (loading[row] * loading[column], loading * residual):
        own = (terms.reshape(-1, len(labels)) @ labels).reshape(*terms.shape[:2], -1)
        first.append((terms.sum(axis=2, keepdims=True) - own).reshape(len(terms), -1))
        second.append(own.reshape(len(terms), -1))
    gram, target = _joint_equations((first[0], first[1]), (second[0], second[1]))
    estimate, variance = leave_own_prior_out(
        gram, target, np.ones_like(target), np.zeros_like(target)
    )
    return (estimate**2 / variance)[types:].reshape(types, len(residual), -1)
