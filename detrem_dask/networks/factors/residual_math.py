"""What composition leaves of each gene's expression, on the log scale, and how noisy that is.

With each gene in units of its own mean, and m = Pμ + floor, the residual is r = log(x + floor) −
log m. Its variance is V / m², where V is that of `gene_math`.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.networks.calibrated.gene_math import Samples, variance_centre, variance_step
from detrem_dask.numerics.residuals import row_products

FLOOR = 0.01  # Of a gene's mean, added before the logarithm, so that a zero is no outlier
_MEAN_ROUNDS, _VARIANCE_ROUNDS = 3, 2  # Both are refined later, as modules are taken out
_MOST_STEP = 3.0  # On the log scale, in fitting the means
_MOST_DEVIATIONS = 3.5  # Residuals are clipped here, so that no few samples make a module
_LEAST_VARIANCE = np.float32(1e-10)  # Below this, float32's rounding would pass for variation


@dataclass
class LogResiduals:
    """Of some genes, each in units of its own mean."""

    relative: np.ndarray  # r (gene, sample)
    dilution: np.ndarray  # 1 / m (gene, sample)
    mean: np.ndarray  # μ, which may be negative (gene, cell_type)
    variance: np.ndarray  # s (gene, component)

    def inverse_noise(self, samples: Samples) -> np.ndarray:
        """One over the standard deviation of each residual."""
        total = self.variance.astype(np.float32) @ samples.variance_design.astype(np.float32)
        np.sqrt(total, out=total)
        total *= self.dilution
        return np.reciprocal(total, out=total)


def log_residuals(expression: np.ndarray, samples: Samples) -> LogResiduals:
    """`expression` is (gene, sample), and every gene varies."""
    p, weight = samples.proportions, samples.weight.astype(np.float32)
    scaled = (expression / expression.mean(axis=1, keepdims=True)).astype(np.float32)
    logs = np.log(np.maximum(scaled, 0) + FLOOR)
    expected = np.exp(logs.mean(axis=1, keepdims=True)) * np.ones_like(weight)
    for _ in range(_MEAN_ROUNDS):
        target = expected * (1 + np.clip(logs - np.log(expected), -_MOST_STEP, _MOST_STEP))
        mean = regress_on_types(target, weight / expected**2, p)
        least = np.maximum(expected / _MOST_STEP, FLOOR)
        expected = np.maximum(mean.astype(np.float32) @ p.T.astype(np.float32), least)
    relative = logs - np.log(expected)
    mean -= FLOOR
    squares = (relative * expected) ** 2
    variance = refine_variance(squares, mean, samples, None, _VARIANCE_ROUNDS)
    residuals = LogResiduals(relative, 1 / expected, mean, variance)
    limit = _MOST_DEVIATIONS / residuals.inverse_noise(samples)
    np.clip(relative, -limit, limit, out=relative)
    return residuals


def type_information(weights: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Pᵀ diag(w) P for each row w of `weights` (gene, sample)."""
    types = proportions.shape[1]
    products = row_products(proportions).astype(weights.dtype)
    gram = (weights @ products).astype(float).reshape(-1, types, types)
    gram[:, range(types), range(types)] *= 1 + 1e-5  # More than float32's rounding
    return gram


def regress_on_types(
    values: np.ndarray, weights: np.ndarray, proportions: np.ndarray
) -> np.ndarray:
    """Weighted least squares for each row of `values` (gene, sample), as (gene, cell_type)."""
    sums = (weights * values) @ proportions.astype(weights.dtype)
    return np.linalg.solve(type_information(weights, proportions), sums[..., None])[..., 0]


def refine_variance(
    squares: np.ndarray, mean: np.ndarray, samples: Samples, start: np.ndarray | None, rounds: int
) -> np.ndarray:
    """s (gene, component), from squared residuals on the linear scale."""
    h = samples.variance_design.astype(np.float32)
    squares = squares + _LEAST_VARIANCE
    unsure = np.linalg.pinv(samples.proportions.T @ samples.proportions).diagonal()
    centre = variance_centre(mean, np.outer(squares.mean(axis=1), unsure), h)
    variance = centre if start is None else start
    for _ in range(rounds):
        inverse = 1 / (variance.astype(np.float32) @ h)
        ratio = squares * inverse
        # The gene's overall scale is set at once, as modules may have taken most of it.
        scale = ratio.mean(axis=1, keepdims=True)
        ratio /= scale
        variance = variance * scale * variance_step(ratio, inverse, variance, centre, h)[0]
    return variance
