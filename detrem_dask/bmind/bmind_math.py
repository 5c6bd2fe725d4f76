"""bMIND (Wang et al. 2021): each sample's expression in each cell type, without sampling.

For one gene, x_i = p_iᵀ(μ + b_i) + e_i with b_i ~ N(0, Σ) and e_i ~ N(0, τ²). Given Σ and τ², the
posterior of μ + b_i is Gaussian. So we integrate μ and b out, and climb to the best Σ and τ².
A sample's variance v_i = p_iᵀΣp_i + τ² is linear in them, so a batch of genes is matrix products.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from detrem_dask.numerics.moments import is_constant

DEGREES = 50  # ν, of Σ's inverse-Wishart prior
MOST_TYPES = DEGREES - 2  # With more, that prior has no mean.
MEAN_VARIANCE = 0.5  # Of μ's prior
NOISE_FLOOR = 1e-6  # The least τ², as a share of the gene's variance

_MOST_CONDITION = 1e6  # Of a usable prior covariance
_TOLERANCE = 1e-7  # On the gain in log posterior that a full step promises
_MOST_ROUNDS = 500
_BATCH_BYTES = 4_000_000


@dataclass(frozen=True)
class Prior:
    """A gene whose values are NaN gets the default prior."""

    mean: np.ndarray  # Of μ (gene, cell_type)
    covariance: np.ndarray  # V (gene, cell_type, cell_type)


@dataclass(frozen=True)
class Posterior:
    mean: np.ndarray  # Of μ + b_i (cell_type, gene, sample)
    sd: np.ndarray
    converged: np.ndarray  # By gene


def log_scale(expression: np.ndarray) -> np.ndarray:
    return np.log2(expression + 1)


def reference_prior(profiles: np.ndarray, weights: np.ndarray | None = None) -> Prior:
    """From linear `profiles` (subject, cell_type, gene), in the units of the bulk.

    `weights` (subject, cell_type) pools subjects into the mean; 0 marks a missing profile. Each
    covariance is over the subjects with both types, and the matrix must be positive definite.
    """
    weights = np.ones(profiles.shape[:2]) if weights is None else weights
    has = (weights > 0).astype(float)
    pairs = has.T @ has
    logs = log_scale(profiles).transpose(2, 1, 0) * has.T
    sums = logs @ has
    centred = logs @ logs.mT - sums * sums.mT / np.maximum(pairs, 1)
    covariance = centred / np.maximum(pairs - 1, 1)
    spectrum = np.linalg.eigvalsh(covariance)
    is_valid = spectrum[:, 0] * _MOST_CONDITION > np.maximum(spectrum[:, -1], 1e-2)
    is_valid &= pairs.min() > 1
    mean = log_scale(np.einsum("skg,sk->gk", profiles, weights / weights.sum(axis=0)))
    mean[~is_valid] = covariance[~is_valid] = np.nan
    return Prior(mean, covariance)


def working_bytes(samples: int, types: int) -> float:
    """What `fit_bmind` needs besides its input and its result."""
    return 6 * max(_BATCH_BYTES, _gene_bytes(samples, types))


def fit_bmind(values: np.ndarray, proportions: np.ndarray, prior: Prior | None = None) -> Posterior:
    """`values` is (gene, sample) on `log_scale`, and `proportions` is (sample, cell_type).

    A constant gene keeps its value, with no spread. Negative means are raised to 0.
    """
    samples, types = proportions.shape
    mean, sd = np.zeros((2, types, *values.shape))
    mean[:] = values
    converged = np.ones(len(values), bool)
    model, varying = _Model(proportions), np.flatnonzero(~is_constant(values))
    batch = max(1, _BATCH_BYTES // _gene_bytes(samples, types))
    for start in range(0, len(varying), batch):
        genes = varying[start : start + batch]
        x = values[genes]
        centre = np.repeat(x.mean(axis=1)[:, None], types, axis=1)
        spread = x.var(axis=1, ddof=1)
        scale = np.multiply.outer(spread / (proportions.mean(axis=0) ** 2).sum(), np.eye(types))
        if prior is not None:
            is_given = ~np.isnan(prior.mean[genes, 0])
            centre[is_given] = prior.mean[genes[is_given]]
            scale[is_given] = prior.covariance[genes[is_given]]
        point, converged[genes] = model.climb(_Genes(x, centre, scale, spread))
        mean[:, genes], sd[:, genes] = model.posterior(point)
    return Posterior(np.maximum(mean, 0, out=mean), sd, converged)


def _gene_bytes(samples: int, types: int) -> int:
    unknowns = types * (types + 1) // 2 + 1
    return 8 * (samples * (unknowns + 4) + 2 * unknowns**2)


@dataclass(frozen=True)
class _Rows:
    """Arrays whose first axis is the gene."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


@dataclass(frozen=True)
class _Genes(_Rows):
    x: np.ndarray
    centre: np.ndarray  # μ's prior mean
    scale: np.ndarray  # V
    spread: np.ndarray  # var(x)


@dataclass(frozen=True)
class _Point(_Rows):
    """A value of Σ and τ², and what follows from it."""

    theta: np.ndarray  # Σ's lower triangle, then τ²
    height: np.ndarray  # The log posterior; −∞ unless Σ is positive definite
    precision: np.ndarray  # Σ⁻¹
    weight: np.ndarray  # 1/v
    residual: np.ndarray  # x − Pμ
    mu: np.ndarray
    mu_covariance: np.ndarray


class _Model:
    def __init__(self, proportions: np.ndarray) -> None:
        self._p = proportions
        types = proportions.shape[1]
        self._k, self._m = k, m = np.tril_indices(types)
        self._count = np.where(k == m, 1.0, 2.0)  # How often an entry of θ is in Σ
        self._entry = np.zeros((types, types), np.intp)
        self._entry[k, m] = self._entry[m, k] = np.arange(len(k))
        products = self._count * proportions[:, k] * proportions[:, m]
        self._design = np.vstack([products.T, np.ones(len(proportions))])  # v = θ · design
        # With this power of |Σ|, the mode is the mean wherever the posterior is inverse-Wishart.
        self._power = DEGREES - types - 1

    def climb(self, genes: _Genes) -> tuple[_Point, np.ndarray]:
        """Average-information steps, shortened until they rise. Each gene stops on its own."""
        floor = NOISE_FLOOR * genes.spread
        best = self._at(genes, np.column_stack([genes.scale[:, self._k, self._m], genes.spread]))
        active, length = np.arange(len(floor)), np.ones(len(floor))
        for _ in range(_MOST_ROUNDS):
            point = best[active]
            step, gain = self._step(point, genes.scale[active], floor[active])
            goes_on = gain * length[active] > _TOLERANCE
            active = active[goes_on]
            if not len(active):
                break
            theta = point.theta[goes_on] + length[active, None] * step[goes_on]
            trial = self._at(genes[active], theta)
            rises = trial.height > best.height[active]
            best[active[rises]] = trial[rises]
            length[active] = np.where(rises, np.minimum(1, 2 * length[active]), length[active] / 2)
        return best, ~np.isin(np.arange(len(floor)), active)

    def _at(self, genes: _Genes, theta: np.ndarray) -> _Point:
        spectrum = np.linalg.eigvalsh(theta[:, self._entry])
        is_valid = spectrum[:, 0] > 1e-12 * spectrum[:, -1]
        identity = np.eye(len(self._entry))
        theta[~is_valid, :-1], spectrum[~is_valid] = identity[self._k, self._m], 1
        precision = np.linalg.inv(theta[:, self._entry])
        variance = theta @ self._design
        weight = 1 / variance
        information = (weight @ self._design[:-1].T / self._count)[:, self._entry]
        information += identity / MEAN_VARIANCE
        mu_covariance = np.linalg.inv(information)
        residual = genes.x - genes.centre @ self._p.T
        shift = np.einsum("gkl,gl->gk", mu_covariance, (weight * residual) @ self._p)
        residual -= shift @ self._p.T
        deviance = (
            np.log(variance, out=variance).sum(axis=1)
            + np.vecdot(weight * residual, residual)
            + np.vecdot(shift, shift) / MEAN_VARIANCE
            + np.linalg.slogdet(information)[1]
            + self._power * np.log(spectrum).sum(axis=1)
            + DEGREES * (precision * genes.scale).sum(axis=(1, 2))
        )
        height = np.where(is_valid, -deviance / 2, -np.inf)
        mu = genes.centre + shift
        return _Point(theta, height, precision, weight, residual, mu, mu_covariance)

    def _step(
        self, point: _Point, scale: np.ndarray, floor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step to the top of a quadratic model with τ² above its floor, and twice its gain."""
        k, m, w, a = self._k, self._m, point.weight, point.precision
        squares = (point.residual**2 + self._fit_variance(point)) * w * w
        b = DEGREES * a @ scale @ a
        slope = (squares - w) @ self._design.T
        slope[:, :-1] += self._count * (b - self._power * a)[:, k, m]
        curvature = (self._design * (squares * w)[:, None]) @ self._design.T
        # tr(A·dΣ·B·dΣ), by entries of the triangle
        kk, km, mk, mm = ((slice(None), i[:, None], j) for i in (k, m) for j in (k, m))
        cross = a[kk] * b[mm] + a[mm] * b[kk] + a[km] * b[mk] + a[mk] * b[km]
        curvature[:, :-1, :-1] += cross * np.outer(self._count, self._count) / 4
        # Σ's step is linear in τ²'s, so solve for both parts and then bound τ².
        link = curvature[:, :-1, -1]
        parts = np.linalg.solve(curvature[:, :-1, :-1], np.stack([slope[:, :-1], link], axis=2))
        alone, response = parts[:, :, 0], parts[:, :, 1]
        firmness = curvature[:, -1, -1] - np.vecdot(link, response)
        noise = (slope[:, -1] - np.vecdot(link, alone)) / firmness
        noise = np.maximum(noise, floor - point.theta[:, -1])
        step = np.column_stack([alone - noise[:, None] * response, noise])
        return step, np.vecdot(step, slope) / 2

    def _fit_variance(self, point: _Point) -> np.ndarray:
        """The posterior variance of p_iᵀμ."""
        return point.mu_covariance[:, self._k, self._m] @ self._design[:-1]

    def posterior(self, point: _Point) -> tuple[np.ndarray, np.ndarray]:
        sigma, c = (a.swapaxes(0, 1) for a in (point.theta[:, self._entry], point.mu_covariance))
        gain = sigma @ self._p.T * point.weight  # Σp/v (cell_type, gene, sample)
        variance = gain * (self._fit_variance(point) - 1 / point.weight) - 2 * c @ self._p.T
        variance = variance * gain + np.einsum("kgk->kg", sigma + c)[:, :, None]
        return point.mu.T[:, :, None] + gain * point.residual, np.sqrt(np.maximum(variance, 0))
