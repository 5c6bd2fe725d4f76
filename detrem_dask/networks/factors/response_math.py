"""A type's own response to a tissue-wide module.

Inflammation moves genes of every type, yet microglia's far more than others. That excess is
co-expression within the type. A technical factor has none, as it treats all RNA alike. So the
effects of a tissue-wide module are given the variance s₀ + Σ_k s_k · share_k².
"""

import numpy as np

_FREEDOM = 4  # Of the effects' t distribution: a few huge ones must not make a response
_ROUNDS = 40
_LEAST_GENES = 100
# s_k must pass this many times the median gene's variance, by this many of its standard errors.
_LEAST_RATIO, _LEAST_Z = 3.0, 4.0
_LEAST_EFFECT_Z = 3.0  # Of a typical effect on a gene that only this type expresses


def fit_response(
    estimate: np.ndarray, sampling: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each s_k, then the median gene's variance; and whether each type clearly responds.

    `estimate` has one module's effects, and `sampling` their squared standard errors.
    """
    design, squares = _design(shares), estimate**2
    parts = np.full(design.shape[1], np.median(squares) + 1e-12)
    if len(estimate) < _LEAST_GENES:
        return parts, np.zeros(shares.shape[1], bool)
    for _ in range(_ROUNDS):
        total = design @ parts + sampling
        pull = squares * (_FREEDOM + 1) / (_FREEDOM * total + squares)
        parts *= (pull / total) @ design / ((1 / total) @ design + 1e-30)
    scaled = design / total[:, None]
    error = np.sqrt(np.linalg.pinv(scaled.T @ scaled * _FREEDOM / (2 * _FREEDOM + 6)).diagonal())
    parts[-1] = np.median(design @ parts)
    least = np.maximum(
        _LEAST_RATIO * parts[-1] + _LEAST_Z * error, _LEAST_EFFECT_Z**2 * np.median(sampling)
    )
    return parts, (parts > least)[:-1]


def own_part(parts: np.ndarray, shares: np.ndarray, k: int) -> np.ndarray:
    """The share of each gene's effect that counts as type k's response.

    It is 0 unless the type has most of the gene, and its response most of the effect's variance.
    """
    variances = _design(shares) * parts
    fraction = variances[:, k] / (variances.sum(axis=1) + 1e-30)
    return np.sqrt(fraction) * (np.minimum(fraction, shares[:, k]) > 0.5)


def _design(shares: np.ndarray) -> np.ndarray:
    return np.column_stack([shares**2, np.ones(len(shares))])
