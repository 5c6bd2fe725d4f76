"""The prior on a module's loadings, fitted to their z-scores, and the two sweeps that use it.

As in flashier (Wang and Stephens 2021), the prior is a mixture of centred normals. It is fitted to
a histogram, and a loading's posterior is read from a table.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.numerics.jit import kernel

_BINS, _BINS_PER_ROOT = 256, 16  # Of √|z|
_Z = (np.arange(_BINS) / _BINS_PER_ROOT) ** 2
_SCALES = np.array([0, 0.1, 0.2, 0.4, 0.8, 1.6, 4.0])  # In standard deviations of a gene's noise
_ROUNDS = 30
_NEGLIGIBLE = 0.05  # Of its standard error: such an effect is 0, and costs no pass over samples
_F = np.float32


@dataclass(frozen=True)
class LoadingPrior:
    """Tables (module, bin of |z|), and how much better than none each module fits its genes."""

    shrinkage: np.ndarray  # Posterior mean over estimate
    spread: np.ndarray  # Posterior variance over squared standard error
    log_bayes_factor: np.ndarray


def fit_loading_prior(z: np.ndarray, samples: int) -> LoadingPrior:
    """From the z-scores (gene, module) of a cohort with that many samples."""
    modules = z.shape[1]
    bins = np.minimum(np.sqrt(np.abs(z)) * _BINS_PER_ROOT + 0.5, _BINS - 1).astype(np.intp)
    bins += _BINS * np.arange(modules)
    counts = np.bincount(bins.ravel(), minlength=_BINS * modules).reshape(modules, _BINS)
    total = 1 + samples * _SCALES**2
    log_density = -(_Z[:, None] ** 2 / total + np.log(total)) / 2
    peak = log_density.max(axis=1)
    density = np.exp(np.maximum(log_density - peak[:, None], -200))
    # The start leans to 0, and the few rounds leave it so where the data cannot tell.
    weights = np.tile(np.append(10, 0.3 ** np.arange(1, len(total))), (modules, 1))
    for _ in range(_ROUNDS):
        weights = weights * ((counts / (weights @ density.T)) @ density) + 1e-3
        weights /= weights.sum(axis=1, keepdims=True)
    marginal, kept = weights @ density.T, 1 - 1 / total
    shrinkage = weights @ (density * kept).T / marginal
    spread = shrinkage + _Z**2 * (weights @ (density * kept**2).T / marginal - shrinkage**2)
    gain = (counts * (np.log(marginal) + peak - log_density[:, 0])).sum(axis=1)
    return LoadingPrior(shrinkage.astype(_F), spread.astype(_F), gain)


@kernel
def sweep_effects(
    left: np.ndarray,
    weights: np.ndarray,
    kind: np.ndarray,
    activity: np.ndarray,
    known: np.ndarray,
    information: np.ndarray,
    inflation: np.ndarray,
    shrinkage: np.ndarray,
    spread: np.ndarray,
    effect: np.ndarray,
    variance: np.ndarray,
    z: np.ndarray,
) -> None:
    """Update each gene's effects in turn, keeping `left`, its standard residuals, in step."""
    genes, count = left.shape
    for g in range(genes):
        e = left[g]
        for m in range(len(kind)):
            w, f = weights[kind[m], g], activity[m]
            total = _F(0)
            for i in range(count):
                total += e[i] * w[i] * f[i]
            estimate = (total + effect[g, m] * known[g, m]) / information[g, m]
            error = np.sqrt(inflation[g] / information[g, m])
            z[g, m] = estimate / error
            place = min(np.sqrt(abs(z[g, m])) * _F(_BINS_PER_ROOT), _F(_BINS - 2))
            low = int(place)
            above = place - _F(low)
            below = _F(1) - above
            new = estimate * (below * shrinkage[m, low] + above * shrinkage[m, low + 1])
            variance[g, m] = error * error * (below * spread[m, low] + above * spread[m, low + 1])
            if abs(new) < _F(_NEGLIGIBLE) * error:
                new = _F(0)
            change = new - effect[g, m]
            if change != 0:
                effect[g, m] = new
                for i in range(count):
                    e[i] -= change * w[i] * f[i]


@kernel
def sweep_scores(
    left: np.ndarray,
    weights: np.ndarray,
    kind: np.ndarray,
    gains: np.ndarray,
    effect: np.ndarray,
    known: np.ndarray,
    variance: np.ndarray,
    score: np.ndarray,
) -> None:
    """Update each module's scores in turn. Here `effect` is (module, gene)."""
    genes, count = left.shape
    total = np.empty(count, _F)
    for m in range(len(kind)):
        own, gain, f = effect[m], gains[m], score[m]
        total[:] = 0
        for g in range(genes):
            if own[g] != 0:
                w, e, size = weights[kind[m], g], left[g], own[g]
                for i in range(count):
                    total[i] += size * w[i] * e[i]
        for i in range(count):
            new = gain[i] * (total[i] + known[m, i] * gain[i] * f[i]) * variance[m, i]
            total[i], f[i] = (new - f[i]) * gain[i], new
        for g in range(genes):
            if own[g] != 0:
                w, e, size = weights[kind[m], g], left[g], own[g]
                for i in range(count):
                    e[i] -= size * w[i] * total[i]
