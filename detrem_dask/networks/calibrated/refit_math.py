"""Errors in the given proportions, which would make all of a type's markers look co-expressed."""

from dataclasses import replace

import numpy as np

from detrem_dask.networks.calibrated.gene_math import (
    GeneModels,
    Samples,
    fit_gene_models,
    standard_residuals,
)
from detrem_dask.networks.factors.seed_math import components, unit_rows
from detrem_dask.numerics.moments import is_constant
from detrem_dask.numerics.residuals import bounded, row_products

_LEAST_GENES = 100
# A type is refitted only if the genes fix its proportion to within this share of its spread.
_MOST_ERROR = 0.35
# Errors are acted on if their variance is this share of a refit's, by this many standard errors.
_LEAST_EXCESS, _LEAST_Z = 0.5, 4.0
_MOST_EXCESS = 50.0  # In one sample
_CUT_SHARE = 0.02
_ROUNDS = 4
_MODULE_PENALTY = 3.0
_COMPONENTS, _PER_COMPONENT = 32, 10  # Taken out first: at most one for so many genes or samples
_LEAST_LEFT = 0.05  # Of a gene's variance, after those
_SAMPLES_A_TYPE = 20  # With fewer, chance explains nearly as much as real proportions may
# Of the share of a given proportion's variance that the genes confirm. Below the first, a refit
# must first undo the blending of the types. If every type is below the second, though this share
# of the genes' variance is as broad as composition, the proportions are not this cohort's.
_ROUGH, _LEAST_RELIABILITY, _BROAD = 0.75, 0.2, 0.2


class MismatchError(ValueError):
    """The proportions do not describe the samples."""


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


def refit_proportions(panel: np.ndarray, samples: Samples, has_size_factors: bool) -> Samples:
    """`samples` itself, unless the expression (gene, sample) shows errors in its proportions.

    Raises `MismatchError` if they say nothing of these samples.
    """
    given = samples.proportions
    if len(panel) < _LEAST_GENES or given.shape[1] < 2:
        return samples
    models = fit_gene_models(panel, samples)
    if models.variance.any(axis=0).sum() < _LEAST_GENES:
        return samples
    shift, covariance = _regress(panel, samples, models, np.arange(given.shape[1]))
    anchored = _anchored(given, shift)
    reliability = anchored.var(axis=0) / np.maximum(given.var(axis=0), 1e-30)
    if reliability.max() < _LEAST_RELIABILITY or _explains_nothing(panel, given):
        if _broad_share(panel, samples, models) > _BROAD:
            raise MismatchError
        return samples
    is_rough = reliability.min() < _ROUGH and _shows_errors(shift, covariance, False)
    if is_rough and (start := _rough_start(panel, samples, anchored)):
        samples, free = start
        models = fit_gene_models(panel, samples)
    else:
        free = _well_measured(samples, covariance)
        if len(free) < 2 or not _shows_errors(
            shift[:, free], covariance[:, free][:, :, free], has_size_factors
        ):
            return samples
    for round_ in range(_ROUNDS):
        if round_ > 0:
            models = fit_gene_models(panel, samples)
        shift, covariance = _regress(panel, samples, models, free)
        proportions = samples.proportions.copy()
        proportions[:, free] += shift
        samples = Samples(_without_negatives(proportions), samples.weight)
    whole = np.zeros((*given.shape, given.shape[1]))
    whole[:, free[:, None], free] = covariance
    return replace(samples, error=whole)


def refit_factors(samples: Samples, models: GeneModels) -> np.ndarray:
    """d for each gene, as in `donors.repeat_factors`, for what a refit does to its pairs.

    A refit absorbs some of each gene's own noise, which leaves a type's markers negatively
    correlated. It matters for a type with few markers.
    """
    if samples.error is None or not samples.was_refitted:
        return np.zeros(models.mean.shape[1])
    total = models.variance.T @ samples.variance_design
    # The types' errors offset each other in a gene that they all express.
    added = row_products(models.mean.T) @ samples.error.reshape(len(samples.error), -1).T
    shares = np.divide(added, total, out=total, where=total > 0)
    return np.sqrt(len(samples.weight)) * np.minimum(shares, 1).mean(axis=1)


def _anchored(given: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The part of the given proportions that the genes' own estimate of them predicts.

    Noise in the given ones blends the types' fitted means, and so that estimate. But the noise is
    independent of the genes, so this regression undoes the blend.
    """
    estimate = given + shift
    return estimate @ np.linalg.lstsq(estimate, given)[0]


def _rough_start(
    panel: np.ndarray, samples: Samples, anchored: np.ndarray
) -> tuple[Samples, np.ndarray] | None:
    """`samples` with `anchored` for the types that the genes measure well, and those types."""
    better, types = Samples(_without_negatives(anchored), samples.weight), anchored.shape[1]
    covariance = _regress(panel, better, fit_gene_models(panel, better), np.arange(types))[1]
    if len(free := _well_measured(better, covariance)) < 2:
        return None
    proportions = samples.proportions.copy()
    proportions[:, free] = better.proportions[:, free]
    return Samples(proportions, samples.weight), free


def _without_negatives(proportions: np.ndarray) -> np.ndarray:
    """The means absorb an offset, but samples cut off at 0 would share a residual."""
    return np.maximum(proportions - np.minimum(np.quantile(proportions, _CUT_SHARE, axis=0), 0), 0)


def _well_measured(samples: Samples, covariance: np.ndarray) -> np.ndarray:
    error = np.sqrt(np.median(covariance.diagonal(axis1=1, axis2=2), axis=0))
    return np.flatnonzero((error > 0) & (error < _MOST_ERROR * samples.proportions.std(axis=0)))


def _explains_nothing(panel: np.ndarray, given: np.ndarray) -> bool:
    """Whether the proportions explain under twice what others would by chance, in many samples."""
    count, types = given.shape
    if count < _SAMPLES_A_TYPE * types:
        return False
    centred = panel - panel.mean(axis=1, keepdims=True)
    basis = np.linalg.qr(given)[0]
    total = np.einsum("gs,gs->g", centred, centred)
    explained = ((centred @ basis) ** 2).sum(axis=1)[total > 0] / total[total > 0]
    return bool(explained.mean() < 2 * (types - 1) / (count - 1))


def _broad_share(panel: np.ndarray, samples: Samples, models: GeneModels) -> float:
    """The share of the residuals' variance that a composition of as many types could explain."""
    units = unit_rows(standard_residuals(panel, samples, models)[models.variance.any(axis=0)])
    return float(components(units, samples.proportions.shape[1] - 1)[0].sum() / len(units))


def _regress(
    panel: np.ndarray, samples: Samples, models: GeneModels, types: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's residuals on the types' means: the coefficients and their covariance."""
    residuals = standard_residuals(panel, samples, models)
    variance = models.variance.T @ samples.variance_design
    is_usable = models.variance.any(axis=0)
    residuals, variance, mean = residuals[is_usable], variance[is_usable], models.mean[:, is_usable]
    residuals = _without_factors(residuals, mean / np.sqrt(variance.mean(axis=1)))
    left = np.maximum(np.minimum(residuals**2, 3**2).mean(axis=1, keepdims=True), _LEAST_LEFT)
    residuals, variance = residuals / np.sqrt(left), variance * left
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


def _without_factors(residuals: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Standard residuals, less their leading components, bar those that errors would make.

    An error in the proportions moves the genes along the types' `means` (cell_type, gene). Any
    other factor does so only a little, but a strong one would pass for an error.
    """
    units = unit_rows(residuals)
    most = int(np.clip(min(units.shape) // _PER_COMPONENT, 1, _COMPONENTS))
    loadings = np.linalg.qr(units @ components(units, most)[1].T)[0]
    axes, likeness, _ = np.linalg.svd(loadings.T @ np.linalg.qr(means.T)[0])
    others = loadings @ axes[:, np.count_nonzero(likeness**2 > 0.5) :]
    return residuals - others @ (others.T @ residuals)


def _shows_errors(shift: np.ndarray, covariance: np.ndarray, has_size_factors: bool) -> bool:
    """Whether the shifts (sample, cell_type) look like errors, and not like modules.

    Proportions sum to 1, so an error raises one type's markers as the others' fall, and shows
    even if the total is held fixed. An error in a size factor raises all types together.
    """
    own, with_total = covariance.diagonal(axis1=1, axis2=2), covariance.sum(axis=2)
    total, total_variance = shift.sum(axis=1, keepdims=True), with_total.sum(axis=1, keepdims=True)
    trade_off = (with_total - own - shift * (total - shift)) / own
    slope = with_total / total_variance
    # A type that is all but absent holds all the total's variance, and leaves only rounding.
    left = np.maximum(own - slope * with_total, np.finfo(float).eps * own)
    at_fixed_total = (shift - slope * total) ** 2 / left - 1
    if has_size_factors and _is_large(total**2 / total_variance - 1).any():
        return True
    return bool((_is_large(trade_off) & _is_large(at_fixed_total)).any())


def _is_large(excess: np.ndarray) -> np.ndarray:
    """For each column of `excess` (sample, any), whose mean is 0 without errors."""
    excess = np.clip(excess, -_MOST_EXCESS, _MOST_EXCESS)
    error = excess.std(axis=0) / np.sqrt(len(excess))
    return excess.mean(axis=0) > np.maximum(_LEAST_EXCESS, _LEAST_Z * error)
