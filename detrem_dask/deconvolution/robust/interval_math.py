"""Intervals for the robust method's proportions. Symbols are as in `robust`."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from detrem_dask.deconvolution.robust.robust_math import (
    Deviations,
    as_shares,
    contributions,
    weighted_markers,
)

COVERAGE = 0.9
_USUAL_DESIGN_EFFECT = 5.0  # For a reference of one subject. Real ones give 4 to 11.
_LARGEST_DEPARTURE = 3.0  # In units of a marker's cohort mean
_UNDERSTATED = 2.0  # A left-out cell line had two to three times the share that was found.
_NOISE = 0.03  # The usual unexplained share with a complete reference

# The other subjects' θ (cell_type, gene), and each held-out subject's θ and weights (cell_type,)
Fold = tuple[np.ndarray, Iterable[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True)
class SubjectErrors:
    covariance: np.ndarray  # Of x, from one type's cells (cell_type, cell_type, cell_type)
    design_effect: float  # Their variance over what it would be, were the genes independent

    @property
    def inflation(self) -> float:
        """Of the variance of log q̄. The 1.5 is for the cohort's own, unseen, shared errors."""
        return 1.5 * max(self.design_effect, 1)


def subject_errors(folds: Iterable[Fold], composition: np.ndarray, markers: int) -> SubjectErrors:
    """The errors in x that come of a sample's subject not being in the reference.

    Markers are chosen again in each fold, since they flatter the subjects that they were chosen on.
    """
    types = len(composition)
    products, total = np.zeros((types,) * 3), np.zeros(types)
    independent = np.zeros((types, types))
    for abundance, subjects in folds:
        genes, rank_weight = weighted_markers(abundance, markers)
        expected = abundance[:, genes]
        root = np.sqrt(rank_weight)
        reading = root[:, None] * np.linalg.pinv(root * contributions(composition, expected))
        unit = composition[:, None] / (composition @ expected)
        for own, weights in subjects:
            departure = (own[:, genes] - expected) * unit
            departure = np.clip(departure, -_LARGEST_DEPARTURE, _LARGEST_DEPARTURE)
            errors = departure @ reading
            products += np.einsum("k,ka,kb->kab", weights, errors, errors)
            independent += weights[:, None] * (departure**2 @ reading**2)
            total += weights
    actual, expected = np.einsum("kaa->a", products), independent.sum(axis=0)
    known = expected > 0
    effect = np.mean(actual[known] / expected[known]) if known.any() else _USUAL_DESIGN_EFFECT
    return SubjectErrors(products / np.where(total > 0, total, 1)[:, None, None], float(effect))


def rna_sensitivity(composition: np.ndarray, abundance: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """∂ log(a type's RNA) / ∂ log q̄. It is below 1, since the bias offsets an error in q̄."""
    own = as_shares(abundance * bias)
    return np.eye(len(composition)) - own @ contributions(composition, abundance).T


def size_variance(library: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Variance of each type's log cell size between subjects, less each subject's own depth."""
    size = np.log(np.where(library > 0, library, 1) / np.maximum(cells, 1))
    weights = cells * (library > 0)
    size -= np.average(size, axis=0, weights=weights)
    size -= (as_shares(weights) * size).sum(axis=1, keepdims=True)
    return np.average(size**2, axis=0, weights=weights)


def factor_covariance(fit: Deviations, between_subjects: np.ndarray) -> np.ndarray:
    """Of each sample's x: the markers' scatter, and its subject's difference from the reference."""
    diagonal = np.einsum("skk->sk", fit.precision)
    ridge = 1e-9 * diagonal[:, :, None] * np.eye(diagonal.shape[1])  # For types that are alike
    scatter = np.linalg.inv(fit.precision + ridge)
    return scatter + np.tensordot(fit.factors**2, between_subjects, 1)


def share_intervals(
    factors: np.ndarray, scale: np.ndarray, covariance: np.ndarray, log_scale_covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper ends for the shares of `factors` (sample, cell_type) times `scale`.

    An error of the factors adds to a share, and an error of the scale multiplies its odds. Their
    distances to each end are joined in quadrature, so that a share of 0 still has an upper end.
    """
    quantile = NormalDist().inv_cdf((1 + COVERAGE) / 2)
    amounts = factors * scale
    totals = amounts.sum(axis=1, keepdims=True)
    shares, identity = amounts / totals, np.eye(len(scale))
    gradient = (identity - shares[:, :, None]) * scale / totals[:, :, None]
    added = quantile * _deviation(gradient, covariance)
    others = as_shares(shares[:, None, :] * (1 - identity))
    log_odds = quantile * _deviation(identity - others, log_scale_covariance)
    odds = np.exp(np.minimum(log_odds, 30))
    below, above = (shares * f / (shares * f + (1 - shares)) for f in (1 / odds, odds))
    lower = shares - np.hypot(shares - below, added)
    upper = shares + np.hypot(above - shares, added)
    return np.maximum(lower, 0), np.minimum(upper, 1)


def widened(
    shares: np.ndarray, ends: tuple[np.ndarray, np.ndarray], unexplained: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Join in how far a share would move if all unexplained RNA were its type's, or none were."""
    (lower, upper), u = ends, np.clip(_UNDERSTATED * (unexplained - _NOISE), 0, 1)[:, None]
    lower = shares - np.hypot(shares - lower, u * shares)
    upper = shares + np.hypot(upper - shares, u * (1 - shares))
    return np.maximum(lower, 0), np.minimum(upper, 1)


def _deviation(gradient: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum((gradient @ covariance * gradient).sum(axis=-1), 0))
