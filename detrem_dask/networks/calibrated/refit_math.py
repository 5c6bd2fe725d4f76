"""Errors in the given proportions, which would make all of a type's markers look co-expressed."""

from dataclasses import replace

import numpy as np

from detrem_dask.networks.calibrated.gene_math import (
    GeneModels,
    Samples,
    fit_gene_models,
    standard_residuals,
)
from detrem_dask.numerics.moments import is_constant
from detrem_dask.numerics.residuals import bounded, row_products

_LEAST_GENES = 100
# A type is refitted only if the genes fix its proportion to within this share of its spread.
_MOST_ERROR = 0.35
# Errors are acted on if their variance is this share of a refit's, by this many standard errors.
_LEAST_EXCESS, _LEAST_Z = 0.5, 4.0
_MOST_EXCESS = 50.0  # In one sample
_CUT_SHARE = 0.02
_UNCANCELLED = 0.25  # The spread of the covariance left in a pair, over that which the draw cancels
_ROUNDS = 4
_MODULE_PENALTY = 3.0


def tracking(expression: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """The correlation of each type's proportion with each row of `expression` (gene, sample)."""
    units = []
    for rows in (proportions.T, expression):
        centred = rows - rows.mean(axis=1, keepdims=True)
        norms = np.where(is_constant(rows), np.inf, np.linalg.norm(centred, axis=1))
        units.append(centred / norms[:, None])
    return units[0] @ units[1].T


def best_trackers(correlation: np.ndarray, count: int) -> np.ndarray:
    """`count` genes, which the types take turns to choose by `correlation` (cell_type, gene).

    The refit cancels its own error only for these, so they must be the genes that it moves most.
    """
    varying = correlation[correlation.any(axis=1)] if correlation.any() else correlation
    ranks = np.argsort(np.argsort(-varying, axis=1, kind="stable"), axis=1)
    return np.argsort(ranks.min(axis=0), kind="stable")[:count]


def refit_proportions(
    panel: np.ndarray, samples: Samples, noise: np.ndarray, has_size_factors: bool
) -> Samples:
    """`samples` itself, unless the expression (gene, sample) shows errors in its proportions.

    `noise` is standard normal (sample, cell_type). A refit absorbs some of each gene's own noise,
    which would leave markers negatively correlated; one draw from its error gives that back.
    """
    given = samples.proportions
    if len(panel) < _LEAST_GENES or given.shape[1] < 2:
        return samples
    models = fit_gene_models(panel, samples)
    if models.variance.any(axis=0).sum() < _LEAST_GENES:
        return samples
    shift, covariance = _regress(panel, samples, models, np.arange(given.shape[1]))
    error = np.sqrt(np.median(covariance.diagonal(axis1=1, axis2=2), axis=0))
    free = np.flatnonzero((error > 0) & (error < _MOST_ERROR * given.std(axis=0)))
    if len(free) < 2 or not _shows_errors(
        shift[:, free], covariance[:, free][:, :, free], has_size_factors
    ):
        return samples
    for round_ in range(_ROUNDS):
        if round_ > 0:
            models = fit_gene_models(panel, samples)
        shift, covariance = _regress(panel, samples, models, free)
        if round_ == _ROUNDS - 1:
            sizes, axes = np.linalg.eigh(covariance)
            root = (axes * np.sqrt(np.maximum(sizes, 0))[:, None]) @ axes.transpose(0, 2, 1)
            shift += np.einsum("skl,sl->sk", root, noise[:, free])
        proportions = samples.proportions.copy()
        proportions[:, free] += shift
        # The means absorb an offset, but samples cut off at 0 would share a residual.
        proportions -= np.minimum(np.quantile(proportions, _CUT_SHARE, axis=0), 0)
        samples = Samples(np.maximum(proportions, 0), samples.weight)
    whole = np.zeros((*given.shape, given.shape[1]))
    whole[:, free[:, None], free] = covariance
    return replace(samples, error=whole)


def refit_factors(samples: Samples, models: GeneModels) -> np.ndarray:
    """d for each gene, as in `donors.repeat_factors`, for what the refit's draw fails to cancel.

    It matters for a type with few markers, each of which then owes much of its variance to the
    refit's error.
    """
    if samples.error is None:
        return np.zeros(models.mean.shape[1])
    total = models.variance.T @ samples.variance_design
    # The types' errors offset each other in a gene that they all express.
    added = row_products(models.mean.T) @ samples.error.reshape(len(samples.error), -1).T
    shares = np.divide(added, total, out=total, where=total > 0)
    return _UNCANCELLED * np.sqrt(len(samples.weight)) * np.minimum(shares, 1).mean(axis=1)


def _regress(
    panel: np.ndarray, samples: Samples, models: GeneModels, types: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's residuals on the types' means: the coefficients and their covariance."""
    residuals = standard_residuals(panel, samples, models)
    variance = models.variance.T @ samples.variance_design
    is_usable = models.variance.any(axis=0)
    residuals, variance, mean = residuals[is_usable], variance[is_usable], models.mean[:, is_usable]
    # The steadiest genes count no more than the median one, or a few would decide.
    noisiness = variance.mean(axis=1) / ((samples.proportions @ mean) ** 2).mean(axis=0)
    trust = np.minimum(noisiness / np.median(noisiness), 1)
    # A module's genes together count about as one, or its activity would pass for an error.
    y = bounded(residuals)
    squares = (y @ y.T / y.shape[1]) ** 2
    np.fill_diagonal(squares, 0)
    trust /= 1 + _MODULE_PENALTY * squares.sum(axis=1, where=squares > 4**2 / y.shape[1])
    weights = trust[:, None] * 3 / np.maximum(np.abs(residuals), 3) / variance
    products, shape = row_products(mean[types].T), (-1, len(types), len(types))
    bread = np.linalg.pinv((weights.T @ products).reshape(shape), hermitian=True)
    meat = ((weights**2 * variance).T @ products).reshape(shape)
    scores = (weights * residuals * np.sqrt(variance)).T @ mean[types].T
    return np.einsum("skl,sl->sk", bread, scores), bread @ meat @ bread


def _shows_errors(shift: np.ndarray, covariance: np.ndarray, has_size_factors: bool) -> bool:
    """Whether the shifts (sample, cell_type) look like errors, and not like modules.

    Proportions sum to 1, so an error raises one type's markers as the others' fall, and shows
    even if the total is held fixed. An error in a size factor raises all types together.
    """
    own, with_total = covariance.diagonal(axis1=1, axis2=2), covariance.sum(axis=2)
    total, total_variance = shift.sum(axis=1, keepdims=True), with_total.sum(axis=1, keepdims=True)
    trade_off = (with_total - own - shift * (total - shift)) / own
    slope = with_total / total_variance
    at_fixed_total = (shift - slope * total) ** 2 / (own - slope * with_total) - 1
    if has_size_factors and _is_large(total**2 / total_variance - 1).any():
        return True
    return bool((_is_large(trade_off) & _is_large(at_fixed_total)).any())


def _is_large(excess: np.ndarray) -> np.ndarray:
    """For each column of `excess` (sample, any), whose mean is 0 without errors."""
    excess = np.clip(excess, -_MOST_EXCESS, _MOST_EXCESS)
    error = excess.std(axis=0) / np.sqrt(len(excess))
    return excess.mean(axis=0) > np.maximum(_LEAST_EXCESS, _LEAST_Z * error)
