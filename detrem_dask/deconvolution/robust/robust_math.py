"""Deconvolution under a platform bias that is learned from the cohort. See docs/robust.md.

A sample's expression is y[g] ≈ b[g] · Σ_k q[k] θ[k,g], with an unknown factor b for each gene.
Dividing by the cohort's mean removes b: z[g] = y[g] / ȳ[g] ≈ Σ_k x[k] A[k,g], where x = q / q̄,
and A[k,g] ∝ q̄[k] θ[k,g] is the part of the gene's mean that comes from type k. So samples are
fitted free of the bias, and only the cohort's mean composition q̄ has to see through it.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.deconvolution.marker_math import mean_ratio_markers
from detrem_dask.numerics.nnls import solve_nonnegative

ROUNDS = 2
SAMPLE_FITS = 5
_LEVEL_STEPS = 30
_ANCHORS = 1000
_FREEDOM = 4  # Of every Student's t
_T_MEDIAN_SQUARE = 0.549  # The median of t² at that freedom
_FLOOR = 0.05  # Of a gene's cohort mean. Relative errors mean little below it.
_LARGEST_SQUARE = 4.0  # So that one wild value does not set a gene's spread
_LEAST_VARIANCE = 1e-6
_SPREAD = 0.1  # Until two samples or more show it


@dataclass(frozen=True)
class Tuning:
    """The constants that were chosen on data. scripts/validate_deconvolution.py varies them."""

    markers: int = 100  # For each type
    prior: float = 3.0  # Each type's Dirichlet count on the mean composition
    slope_weight: float = 1.0  # How much an anchor's slopes count, beside a marker's mean


@dataclass(frozen=True)
class Panel:
    """The genes that learning reads: first the markers, then the anchors."""

    abundance: np.ndarray  # θ (cell_type, gene)
    mean: np.ndarray  # ȳ (gene,)
    marker_count: int

    @property
    def markers(self) -> slice:
        return slice(self.marker_count)

    @property
    def anchors(self) -> slice:
        return slice(self.marker_count, None)


@dataclass(frozen=True)
class Level:
    """What is learned of a cohort, besides its mean."""

    composition: np.ndarray  # q̄ (cell_type,), summing to 1
    covariance: np.ndarray  # Of log q̄, were the genes independent (cell_type, cell_type)
    spread: np.ndarray  # Variance over samples of each marker's relative residual


@dataclass(frozen=True)
class Deviations:
    """Rows are samples. One that cannot be fitted has all-zero factors."""

    factors: np.ndarray  # x (sample, cell_type)
    residuals: np.ndarray  # Relative to the fit (sample, marker)
    precision: np.ndarray  # Of x, were the genes independent (sample, cell_type, cell_type)


def panel_genes(abundance: np.ndarray, markers: int) -> tuple[np.ndarray, int]:
    """The panel's positions, and how many are markers. Anchors are abundant, in any type."""
    chosen = mean_ratio_markers(abundance, markers)
    anchors = np.argsort(-abundance.mean(axis=0), kind="stable")[:_ANCHORS]
    return np.concatenate([chosen, anchors]), len(chosen)


def as_shares(values: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1, unless it is all zero."""
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def contributions(composition: np.ndarray, abundance: np.ndarray) -> np.ndarray:
    """A (cell_type, gene)."""
    return composition[:, None] * abundance / (composition @ abundance)


def fit_deviations(relative: np.ndarray, parts: np.ndarray, spread: np.ndarray) -> Deviations:
    """Fit each row of z (sample, marker) to A, with relative errors that follow Student's t."""
    scale = relative.mean(axis=1, keepdims=True)
    scale[scale == 0] = 1
    z = relative / scale
    x = np.ones((len(z), len(parts)))
    for fit in range(SAMPLE_FITS + 1):
        expected = x @ parts + _FLOOR
        residuals = (z + _FLOOR) / expected - 1
        weights = (_FREEDOM + 1) / ((_FREEDOM * spread + residuals**2) * expected**2)
        gram = np.stack([weights @ (part * parts).T for part in parts], axis=1)
        if fit < SAMPLE_FITS:
            x = solve_nonnegative(gram, (weights * z) @ parts.T)
    return Deviations(x * scale, residuals, gram / scale[:, :, None] ** 2)


def fit_panel(shares: np.ndarray, panel: Panel, level: Level) -> Deviations:
    """Fit samples' shares (sample, gene) of the panel's genes."""
    parts = contributions(level.composition, panel.abundance[:, panel.markers])
    return fit_deviations((shares / panel.mean)[:, panel.markers], parts, level.spread)


def first_level(panel: Panel, tuning: Tuning) -> Level:
    """From the cohort's mean alone."""
    even = as_shares(np.ones(len(panel.abundance)))
    return Level(*_fit_mean(panel, even, None, tuning), np.full(panel.marker_count, _SPREAD))


def sample_sums(shares: np.ndarray, panel: Panel, level: Level) -> np.ndarray:
    """What `next_level` needs of some samples' shares (sample, gene). It adds over chunks."""
    shares = shares[shares.any(axis=1)]
    fit, anchors = fit_panel(shares, panel, level), (shares / panel.mean)[:, panel.anchors]
    design = np.column_stack([np.ones(len(shares)), fit.factors])
    return np.concatenate(
        [
            np.minimum(fit.residuals**2, _LARGEST_SQUARE).sum(axis=0),
            (anchors**2).sum(axis=0),
            (design.T @ np.hstack([design, anchors])).ravel(),
        ]
    )


def next_level(sums: np.ndarray, panel: Panel, level: Level, tuning: Tuning) -> Level:
    """Refit with what the samples' deviations show: each marker's spread, and anchors' slopes."""
    types, genes = panel.abundance.shape
    residuals, squares, products = np.split(sums, [panel.marker_count, genes])
    products = products.reshape(types + 1, -1)
    samples = products[0, 0]
    if samples < 2:
        return level
    spread = residuals / samples
    spread += np.median(spread) / 2 + _LEAST_VARIANCE
    means = products[0, 1:] / samples
    covariances = products[1:, 1:] / samples - np.outer(means[:types], means)
    slopes = _Slopes(
        panel.abundance[:, panel.anchors],
        among_factors=covariances[:, :types],
        with_anchors=covariances[:, types:],
        variance=squares / samples - means[types:] ** 2,
        weight=tuning.slope_weight * (samples - 1) / (samples + types),
    )
    return Level(*_fit_mean(panel, level.composition, slopes, tuning), spread)


@dataclass(frozen=True)
class _Slopes:
    """An anchor's slopes on x estimate its A, which depends on q̄ and not on the bias."""

    abundance: np.ndarray  # (cell_type, anchor)
    among_factors: np.ndarray  # Cov(x, x)
    with_anchors: np.ndarray  # Cov(x, z)
    variance: np.ndarray  # Var(z)
    weight: float

    def equations(self, composition: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Newton's matrix and gradient in log q̄. ∂A/∂log q̄ is diag(A) − AAᵀ."""
        parts = contributions(composition, self.abundance)
        implied = self.among_factors @ parts
        gap = self.with_anchors - implied
        misfit = self.variance - (parts * (self.with_anchors + gap)).sum(axis=0)
        misfit = np.maximum(misfit, _LEAST_VARIANCE)
        weighted = parts * (self.weight / (misfit + np.median(misfit)))
        cross = (weighted * implied) @ parts.T
        matrix = (weighted @ parts.T) * self.among_factors - cross - cross.T
        matrix += (weighted * (parts * implied).sum(axis=0)) @ parts.T
        return matrix, (weighted * (gap - (parts * gap).sum(axis=0))).sum(axis=1)


def _fit_mean(
    panel: Panel, start: np.ndarray, slopes: _Slopes | None, tuning: Tuning
) -> tuple[np.ndarray, np.ndarray]:
    """q̄ and its log's covariance, when log b follows Student's t with an unknown scale."""
    abundance, mean = panel.abundance[:, panel.markers], panel.mean[panel.markers]
    types = len(start)
    q = start * np.median(mean / (start @ abundance))
    for _ in range(_LEVEL_STEPS):
        log_bias = np.log(mean / (q @ abundance))
        variance = max(np.median(log_bias**2) / _T_MEDIAN_SQUARE, _LEAST_VARIANCE)
        weights = (_FREEDOM + 1) / (_FREEDOM * variance + log_bias**2)
        parts, shares = contributions(q, abundance), as_shares(q)
        matrix = (parts * weights) @ parts.T + 1e-3 * np.eye(types)
        matrix += tuning.prior * types * (np.diag(shares) - np.outer(shares, shares))
        gradient = parts @ (weights * log_bias) + tuning.prior * (1 - types * shares)
        if slopes is not None:
            own_matrix, own_gradient = slopes.equations(q)
            matrix, gradient = matrix + own_matrix, gradient + own_gradient
        q = q * np.exp(np.clip(np.linalg.solve(matrix, gradient), -1, 1))
    return as_shares(q), np.linalg.inv(matrix)
