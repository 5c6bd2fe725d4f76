"""What the robust method learns of a cohort, from sums over samples. Symbols: `robust_math`."""

from dataclasses import dataclass

import numpy as np

from detrem_dask.deconvolution.robust.robust_math import (
    FREEDOM,
    Level,
    Panel,
    Tuning,
    as_shares,
    contributions,
    fit_panel,
)

# The first rounds only find the samples that the reference explains. Spreads and slopes would
# otherwise be learned from foreign RNA.
ROUNDS, _SORTING_ROUNDS = 4, 2
_TOLERATED = 0.1  # The unexplained share at which a sample's weight has fallen to e^(−1/2)
_STRICT = 0.05  # The same while sorting, when a polluted mean still hides most of that share
_LEAST_WEIGHT = 1e-3  # So that a gene which only poor samples express keeps a mean
_LEVEL_STEPS, _SETTLED = 30, 1e-7
_T_MEDIAN_SQUARE = 0.549  # The median of t² at that freedom
_LARGEST_SQUARE = 4.0  # So that one wild value does not set a gene's spread
_LEAST_VARIANCE = 1e-6
_SPREAD = 0.1  # Until two samples or more show it


def first_level(mean: np.ndarray, panel: Panel, sizes: np.ndarray, tuning: Tuning) -> Level:
    """From the cohort's mean alone. `sizes` are the types' RNA per cell."""
    fitted = _fit_mean(mean, panel, sizes, as_shares(sizes), None, tuning)
    return Level(mean, *fitted, _SPREAD / panel.rank_weight)


def sample_sums(shares: np.ndarray, panel: Panel, level: Level) -> np.ndarray:
    """What `next_level` needs of some samples' shares (sample, gene). It adds over chunks."""
    fit = fit_panel(shares, panel, level)
    tolerated = _STRICT if level.rounds < _SORTING_ROUNDS else _TOLERATED
    weights = np.exp(-((fit.unexplained / tolerated) ** 2) / 2) + _LEAST_WEIGHT
    weights *= fit.factors.any(axis=1)
    anchors, weighted = fit.relative[:, panel.anchors], fit.factors.T * weights
    return np.concatenate(
        [
            [weights.sum(), weights @ weights, weights**2 @ fit.read],
            weights @ fit.relative,
            weights @ np.minimum(fit.residuals**2, _LARGEST_SQUARE),
            weights @ anchors**2,
            weighted.sum(axis=1),
            (weighted @ fit.factors).ravel(),
            (weighted @ anchors).ravel(),
        ]
    )


def next_level(
    level: Level, sums: np.ndarray, panel: Panel, sizes: np.ndarray, tuning: Tuning
) -> Level:
    """Refit with what a round shows: the mean, each marker's spread, and the anchors' slopes."""
    (types, genes), (total, squared, read) = panel.abundance.shape, sums[:3]
    if total == 0:
        return level
    ends = np.cumsum([genes, len(level.spread), genes - len(level.spread), types, types**2])
    z, residuals, squares, x, among, across = np.split(sums[3:] / total, ends)
    z = np.where(z > 0, z, 1)
    samples, spread, slopes = total**2 / squared, level.spread, None
    if level.rounds >= _SORTING_ROUNDS and samples > 1.5:
        spread = (residuals + np.median(residuals) / 2 + _LEAST_VARIANCE) / panel.rank_weight
        if len(squares):
            anchors, unit = z[panel.anchors], np.maximum(x, _LEAST_WEIGHT)
            slopes = _Slopes(
                panel.abundance[:, panel.anchors],
                among_factors=(among.reshape(types, -1) - np.outer(x, x)) / np.outer(unit, unit),
                with_anchors=(across.reshape(types, -1) / anchors - x[:, None]) / unit[:, None],
                variance=squares / anchors**2 - 1,
                weight=tuning.slope_weight * (samples - 1) / (samples + types),
            )
    # One read more, or genes that a few shallow samples happen to miss would swamp the others.
    mean = level.mean * z + read / total**2
    fitted = _fit_mean(mean, panel, sizes, level.composition, slopes, tuning)
    return Level(mean, *fitted, spread, level.rounds + 1)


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
    mean: np.ndarray,
    panel: Panel,
    sizes: np.ndarray,
    start: np.ndarray,
    slopes: _Slopes | None,
    tuning: Tuning,
) -> tuple[np.ndarray, np.ndarray]:
    """q̄ and its log's covariance, when log b follows Student's t with an unknown scale."""
    abundance, mean = panel.abundance[:, panel.markers], mean[panel.markers]
    types = len(start)
    q = start * np.median(mean / (start @ abundance))
    for _ in range(_LEVEL_STEPS):
        log_bias = np.log(mean / (q @ abundance))
        variance = max(np.median(log_bias**2) / _T_MEDIAN_SQUARE, _LEAST_VARIANCE)
        weights = panel.rank_weight * (FREEDOM + 1) / (FREEDOM * variance + log_bias**2)
        parts, cells = contributions(q, abundance), as_shares(q / sizes)
        matrix = (parts * weights) @ parts.T + 1e-3 * np.eye(types)
        matrix += tuning.prior * types * (np.diag(cells) - np.outer(cells, cells))
        gradient = parts @ (weights * log_bias) + tuning.prior * (1 - types * cells)
        if slopes is not None:
            own_matrix, own_gradient = slopes.equations(q)
            matrix, gradient = matrix + own_matrix, gradient + own_gradient
        step = np.clip(np.linalg.solve(matrix, gradient), -1, 1)
        q = q * np.exp(step)
        if np.abs(step).max() < _SETTLED:
            break
    # A sandwich, since the ranks' weights are no inverse variances
    inverse, unused = np.linalg.inv(matrix), (parts * weights * (1 - panel.rank_weight)) @ parts.T
    return as_shares(q), inverse @ (matrix - unused) @ inverse
