"""Unrecorded factors of a cohort, learned so that a trait keeps its own effect.

Their loadings come from what the trait and the covariates leave. How far each follows the trait is
then a robust regression, over genes, of the trait's effects on those loadings: a factor moves all
its genes in proportion, and the trait's own effects stand out from that (CATE; Wang et al., 2017).
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from detrem_dask.numerics.linear_tests import beyond, donor_sums, inverse_roots, orthonormal

MOST_FACTORS = 30
# Each factor needs so many genes and donors, or it would fit their noise.
_GENES_EACH, _DONORS_EACH = 20, 3
_BISQUARE, _ROUNDS = 3.5, 30  # Deviations from which a gene's effect is all the trait's own
_MOST_WEIGHT = 3.0  # The ratio of a sample's weight to the typical one
_MOST_LIKENESS = 0.8  # The correlation among a donor's samples


@dataclass(frozen=True)
class HiddenFactors:
    scores: np.ndarray  # (sample, factor)
    noise: np.ndarray  # Each sample's relative variance
    likeness: float  # The typical gene's correlation between samples of one donor

    def whitening(self, donors: np.ndarray) -> csr_array:
        """The matrix after which a typical gene's noise is even and independent."""

        def covariance(samples: np.ndarray) -> np.ndarray:
            own = (1 - self.likeness) * self.noise[samples]
            return self.likeness + own[:, None] * np.eye(samples.shape[1])

        return inverse_roots(donors, covariance)


def learn_factors(
    residuals: np.ndarray,
    terms: np.ndarray,
    proportions: np.ndarray,
    nuisance: np.ndarray,
    donors: np.ndarray,
) -> HiddenFactors:
    """From some genes' `residuals` (sample, gene) on the log scale."""
    known = orthonormal(nuisance)
    own = orthonormal(beyond(known, terms))
    # An effect within one type follows term × proportion, which must not pass for a factor either.
    within = (own[:, :, None] * proportions[:, None]).reshape(len(own), -1)
    if within.shape[1] <= (len(own) - known.shape[1]) / 3:
        rest = beyond(np.hstack([known, own]), within / np.linalg.norm(within))
        basis, sizes, _ = np.linalg.svd(rest, full_matrices=False)
        own = np.hstack([own, basis[:, sizes > 1e-6]])
    known = np.hstack([known, own])
    left = beyond(known, residuals)
    scale = left.std(axis=0)
    residuals, left = (part[:, scale > 1e-5] / scale[scale > 1e-5] for part in (residuals, left))
    (count, genes), freedom = left.shape, len(left) - known.shape[1]
    if genes < _GENES_EACH:
        return HiddenFactors(np.empty((count, 0)), np.ones(count), 0.0)
    most = min(MOST_FACTORS, genes // _GENES_EACH, min(donors.max() + 1, freedom) // _DONORS_EACH)
    axes = _leading_axes(left, freedom, most)
    loadings = left.T @ axes
    left = beyond(axes, left)
    noise = np.maximum(left.std(axis=0), 0.05)[:, None]
    effects = residuals.T @ own
    links = [_robust_slopes(loadings / noise, effect) for effect in (effects / noise).T]
    scores = axes + own @ np.array(links)
    return HiddenFactors(scores, *_sample_noise(left / noise.T, np.hstack([known, axes]), donors))


def _leading_axes(values: np.ndarray, freedom: int, most: int) -> np.ndarray:
    """The principal components (sample, factor) that rise above the Marchenko-Pastur edge."""
    count, genes = values.shape
    sizes, axes = np.linalg.eigh(values @ values.T if count <= genes else values.T @ values)
    sizes, axes = sizes[::-1].astype(float), axes[:, ::-1]
    kept = 0
    while kept < most:
        rest = sizes[kept:].sum() / (freedom - kept) / (genes - kept)
        if sizes[kept] < 1.05 * rest * (np.sqrt(freedom) + np.sqrt(genes)) ** 2:
            break
        kept += 1
    axes = axes[:, :kept] if count <= genes else values @ axes[:, :kept] / np.sqrt(sizes[:kept])
    return axes.astype(float)


def _robust_slopes(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least absolute deviations for a start, then Tukey's bisquare."""
    weights, slopes = np.ones(len(values)), np.zeros(design.shape[1])
    for number in range(_ROUNDS if design.size else 0):
        weighted = design.T * weights
        slopes = np.linalg.lstsq(weighted @ design, weighted @ values)[0]
        misfit = np.abs(values - design @ slopes)
        misfit /= max(1.4826 * np.median(misfit), 1e-12)
        is_early = number < _ROUNDS // 2
        weights = 1 / (misfit + 0.1) if is_early else (1 - (misfit / _BISQUARE) ** 2).clip(0) ** 2
    return slopes


def _sample_noise(
    residuals: np.ndarray, basis: np.ndarray, donors: np.ndarray
) -> tuple[np.ndarray, float]:
    free = np.maximum(1 - (basis**2).sum(axis=1), 0.05)
    noise = np.minimum(residuals**2, 16).mean(axis=1) / free
    noise = np.clip(noise / np.median(noise), 1 / _MOST_WEIGHT, _MOST_WEIGHT**2)
    sizes = np.bincount(donors)
    if not (pairs := sizes @ (sizes - 1)):
        return noise, 0.0
    squares = (residuals**2).sum(axis=0)
    products = ((donor_sums(donors) @ residuals) ** 2).sum(axis=0) - squares
    likeness = np.median(products / squares) * len(donors) / pairs
    return noise, float(np.clip(likeness, 0, _MOST_LIKENESS))
