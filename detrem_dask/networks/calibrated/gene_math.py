"""Each gene's mean and variance in each type, fitted robustly and shrunk, and its residuals.

The model is CSNet's, with a small constant for noise that belongs to no type: a sample's variance
is V = (Σ_k P_k² s_k + s_0) / weight. A prior pulls the types toward one coefficient of variation.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.numerics.moments import is_constant, pseudo_inverse
from detrem_dask.numerics.residuals import gene_batches, row_products

_ROUNDS = 6
_PRIOR_SD = 0.8  # Of a type's log variance, around the gene's own coefficient of variation
_NOISE_SHARE, _NOISE_SD = 0.01, 1.5  # The prior of s_0, as a share of V, and of its logarithm
_MOST_IN_FIT = 4.5  # Standard deviations at which a residual's pull on the fit stops growing
_LEAST_EXPRESSED = 10
_LEAST_MEAN_Z = 3.0  # A type whose mean is less sure than this cannot be given the gene's edges
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Samples:
    """What the model needs of a cohort's samples."""

    proportions: np.ndarray  # (sample, cell_type)
    weight: np.ndarray  # Below 1 for a sample that is noisy in most genes
    error: np.ndarray | None = None  # If refitted, their covariance (sample, cell_type, cell_type)
    donors: np.ndarray | None = None  # Numbered from 0

    @property
    def donor_numbers(self) -> np.ndarray:
        return np.arange(len(self.weight)) if self.donors is None else self.donors

    @property
    def was_refitted(self) -> bool:
        return self.error is not None and bool(self.error.any())

    @property
    def variance_design(self) -> np.ndarray:
        """(component, sample): the types, then the constant."""
        return np.vstack([self.proportions.T**2, np.ones(len(self.weight))]) / self.weight

    def loadings(self, variance: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """w: the square root of each type's share of V, as (cell_type, gene, sample)."""
        total = variance.T @ self.variance_design
        scale = np.divide(1, np.sqrt(total), out=total, where=total > 0)
        loadings = np.empty((len(variance) - 1, *scale.shape), dtype)
        for own, spread, share in zip(
            loadings, np.sqrt(variance), self.proportions.T, strict=False
        ):
            own[:] = np.outer(spread, share) * scale
            own[own < 1e-6] = 0  # Their products would be subnormal, which is very slow.
        return loadings

    def mean_shares(self, variance: np.ndarray) -> np.ndarray:
        """The mean of w² over the samples, as (cell_type, gene)."""
        total = variance.T @ self.variance_design
        inverse = np.divide(1, total, out=total, where=total > 0)
        return variance[:-1] * (inverse @ self.proportions**2).T / len(self.weight)


@dataclass(frozen=True)
class GeneModels:
    """A gene that cannot be modelled has no variance."""

    mean: np.ndarray  # (cell_type, gene)
    mean_variance: np.ndarray  # The squared standard error of that mean (cell_type, gene)
    variance: np.ndarray  # (component, gene)
    uncertainty: np.ndarray  # Posterior variance of log variance (cell_type, gene)

    @property
    def estimable(self) -> np.ndarray:
        """Whether a type clearly expresses a gene that varies: (cell_type, gene)."""
        return (self.mean > _LEAST_MEAN_Z * np.sqrt(self.mean_variance)) & (self.variance[:-1] > 0)

    def __getitem__(self, genes: slice) -> "GeneModels":
        return GeneModels(*(part[:, genes] for part in vars(self).values()))


def can_be_modelled(expression: np.ndarray) -> np.ndarray:
    """Whether each gene (row) varies, and is above 0 in enough samples."""
    least = min(_LEAST_EXPRESSED, expression.shape[1] / 2)
    return ~is_constant(expression) & (np.count_nonzero(expression, axis=1) >= least)


def variance_centre(mean: np.ndarray, mean_variance: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Where the prior puts s (gene, component), up to a factor for each gene.

    It is E μ², so that a mean that is 0 only within its error leaves room for a variance.
    """
    typical, centre = design.mean(axis=1), np.maximum(mean, 0) ** 2 + mean_variance
    return np.column_stack([centre, _NOISE_SHARE * centre @ typical[:-1] / typical[-1]])


def variance_step(
    ratio: np.ndarray,
    inverse: np.ndarray,
    variance: np.ndarray,
    centre: np.ndarray,
    design: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """One step of Fisher scoring for log s: the factors on s, and its posterior's information.

    `inverse` is 1 / V and `ratio` the squared residuals over V, both (gene, sample).
    """
    # The prior leaves the common scale free.
    prior = np.diag([*[_PRIOR_SD**-2] * (len(design) - 1), _NOISE_SD**-2])
    prior -= np.outer(prior.diagonal(), prior.diagonal()) / prior.trace()
    excess = np.minimum(ratio, _MOST_IN_FIT**2) - 1
    score = (excess * inverse) @ design.T * variance / 2 - np.log(variance / centre) @ prior
    information = (inverse**2 @ row_products(design.T)).reshape(-1, *prior.shape)
    information = information * variance[:, :, None] * variance[:, None] / 2 + prior
    step = np.linalg.solve(information, score[..., None])[..., 0]
    return np.exp(np.clip(step, -1.5, 1.5)), information


def fit_gene_models(expression: np.ndarray, samples: Samples) -> GeneModels:
    """`expression` is (gene, sample). No type may be 0 in every sample."""
    proportions = samples.proportions
    types = proportions.shape[1]
    mean = pseudo_inverse(proportions) @ expression.T
    mean_variance, uncertainty = np.zeros((2, *mean.shape))
    variance = np.zeros((types + 1, len(expression)))
    products = row_products(proportions)
    for batch in gene_batches(expression):
        values = expression[batch]
        spread = (values - mean[:, batch].T @ proportions.T).std(axis=1)
        is_usable = (spread > _ROUNDING * values.max(axis=1)) & can_be_modelled(values)
        genes, scale = batch.start + np.flatnonzero(is_usable), spread[is_usable]
        if len(genes):
            fitted = _fit_scaled(values[is_usable] / scale[:, None], samples, products)
            mean[:, genes] = fitted.mean * scale
            mean_variance[:, genes] = fitted.mean_variance * scale**2
            variance[:, genes] = fitted.variance * scale**2
            uncertainty[:, genes] = fitted.uncertainty
    return GeneModels(mean, mean_variance, variance, uncertainty)


def _fit_scaled(x: np.ndarray, samples: Samples, mean_products: np.ndarray) -> GeneModels:
    """Weighted least squares for the means, and Fisher scoring for the log variances, in turn."""
    p, h = samples.proportions, samples.variance_design
    count, types = p.shape
    typical = h.mean(axis=1)
    freedom = count / max(count - types, 1)
    weights = np.broadcast_to(samples.weight, x.shape)
    for round_ in range(_ROUNDS):
        gram = (weights @ mean_products).reshape(-1, types, types)
        gram[:, range(types), range(types)] *= 1 + 1e-12
        solver = np.linalg.inv(gram)
        # A mean may be negative: an offset in a type's proportions would else remain in the
        # residuals of all its markers.
        mean = np.einsum("gkl,gl->gk", solver, (weights * x) @ p)
        mean_variance = solver.diagonal(axis1=1, axis2=2)
        squares = (x - mean @ p.T) ** 2 * freedom
        centre = variance_centre(mean, mean_variance, h)
        if round_ == 0:
            # A start from absolute residuals is little moved by one wild value.
            level = np.pi / 2 * np.sqrt(squares).mean(axis=1) ** 2
            variance = centre * (level / (centre @ typical))[:, None]
        inverse = 1 / (variance @ h)
        factors, information = variance_step(squares * inverse, inverse, variance, centre, h)
        variance = variance * factors
        inverse = 1 / (variance @ h)
        weights = inverse * _MOST_IN_FIT / np.maximum(np.sqrt(squares * inverse), _MOST_IN_FIT)
    uncertainty = np.linalg.inv(information).diagonal(axis1=1, axis2=2)[:, :-1]
    return GeneModels(mean.T, mean_variance.T, variance.T, uncertainty.T)


def standard_residuals(expression: np.ndarray, samples: Samples, models: GeneModels) -> np.ndarray:
    """(X − Pμ)/√V as (gene, sample), or 0 for a gene with no model."""
    scale = np.sqrt(models.variance.T @ samples.variance_design)
    residuals = expression - models.mean.T @ samples.proportions.T
    return np.divide(residuals, scale, out=scale, where=scale > 0)
