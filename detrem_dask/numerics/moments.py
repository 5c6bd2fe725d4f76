"""Each gene's mean and variance in each cell type (Su et al. 2024), and their preconditions."""

from typing import Literal

import numpy as np

from detrem_dask.numerics.nnls import regress_nonnegative

Regression = Literal["wls", "ols"]

# A spread below this share of a gene's level is rounding.
_ROUNDING = 1e-11
# Above this condition number, float64 normal equations keep fewer than six digits.
_MOST_CONDITION = 1e5


def is_constant(expression: np.ndarray) -> np.ndarray:
    """Which rows of `expression` (gene, sample) do not vary."""
    highest = expression.max(axis=1)
    return highest - expression.min(axis=1) <= _ROUNDING * np.abs(highest)


def present_types(proportions: np.ndarray) -> np.ndarray:
    return np.flatnonzero(proportions.any(axis=0))


def fit_moments(
    expression: np.ndarray, proportions: np.ndarray, regression: Regression
) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances (cell_type, gene) from `expression` (gene, sample).

    Both are 0 for a type that no sample has. With `ols`, a variance can be negative.
    """
    present = present_types(proportions)
    design = proportions[:, present]
    mean, variance = np.zeros((2, proportions.shape[1], len(expression)))
    mean[present] = regress_nonnegative(design, expression).T
    squares = (expression - mean[present].T @ design.T) ** 2
    if regression == "wls":
        variance[present] = regress_nonnegative(design**2, squares).T
    else:
        variance[present] = pseudo_inverse(design**2) @ squares.T
    is_exact = np.sqrt(squares.mean(axis=1)) <= _ROUNDING * np.abs(expression).max(axis=1)
    variance[:, is_constant(expression) | is_exact] = 0
    return mean, variance


def pseudo_inverse(design: np.ndarray) -> np.ndarray:
    """Unit columns first, so that a rare type is not taken for a dependent one."""
    norms = np.linalg.norm(design, axis=0)
    return np.linalg.pinv(design / norms) / norms[:, None]


def inseparable_types(proportions: np.ndarray) -> np.ndarray:
    """The types in a near-exact linear relation among the proportions, or among their squares."""
    present = present_types(proportions)
    involved = np.zeros(len(present), bool)
    for design in (proportions[:, present], proportions[:, present] ** 2):
        _, singular, directions = np.linalg.svd(
            design / np.linalg.norm(design, axis=0), full_matrices=False
        )
        involved |= (np.abs(directions[singular * _MOST_CONDITION < singular[0]]) > 0.05).any(
            axis=0
        )
    return present[involved]
