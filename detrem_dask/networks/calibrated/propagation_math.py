"""Solve each pair's normal equations for one type at a time, by expectation propagation.

Plain regression pays for every other type, though most have no edge at a given pair. Here a
type's estimate has no prior of its own, and each other type's correlation is a mixture of two
centred normals, which Minka's (2001) method replaces by one.
"""

from typing import Any

import numpy as np

from detrem_dask.numerics.jit import kernel
from detrem_dask.numerics.pair_solver import solve_pairs

MOST_ERROR = 3.0  # An estimate this uncertain says nothing of a correlation
NO_EDGE_VARIANCE, EDGE_VARIANCE = 0.02**2, 0.5**2
# Constants in float32 leave a kernel's arithmetic in the precision of its arrays.
_F = np.float32


def estimate_each_type(
    gram: np.ndarray, target: np.ndarray, edge_rate: np.ndarray, extra: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates and their variances (cell_type, pair), from `evidence.Equations`.

    Each other type has an edge with the probability `edge_rate`. `extra` is the variance of an
    error in each ρ that the equations leave out.
    """
    odds = (edge_rate / (1 - edge_rate)).astype(target.dtype)
    spread = (NO_EDGE_VARIANCE + np.maximum(edge_rate, 0.1) * EDGE_VARIANCE).astype(target.dtype)
    precision, shift = np.empty_like(target), np.zeros_like(target)
    precision[:] = 1 / (spread[:, None] + (0 if extra is None else extra))
    # A second sweep would change the edges found by less than 1%.
    estimate, variance = leave_own_prior_out(gram, target, precision, shift)
    _match_priors(estimate, variance, odds, extra, precision, shift)
    estimate, variance = leave_own_prior_out(gram, target, precision, shift)
    return estimate, variance if extra is None else variance + extra


def leave_own_prior_out(
    gram: np.ndarray, target: np.ndarray, precision: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve under normal priors on all types, then divide each type's own prior out."""
    plain, estimate, variance = np.empty((3, *target.shape), target.dtype)
    _add_priors(gram, precision, plain)
    solve_pairs(gram, target + shift, estimate, variance, np.empty(target.shape[1], target.dtype))
    _remove_priors(gram, precision, shift, plain, estimate, variance)
    return estimate, variance


def fit_edge_rates(gram: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each type's share of edges among some pairs, by maximum likelihood with a floor."""
    choices = np.geomspace(0.02, 0.98, 16)
    rates = np.full(len(target), 0.1)
    for _ in range(3):
        factors = bayes_factor(*estimate_each_type(gram, target, rates))
        likelihood = [np.log1p(rate * (factors - 1)).sum(axis=1) for rate in choices]
        rates = choices[np.argmax(likelihood, axis=0)]
    return rates


def bayes_factor(estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Of an edge against none."""
    without = variance + NO_EDGE_VARIANCE
    return _density_ratio(estimate, 1 / without, 1 / (variance + EDGE_VARIANCE))


@kernel
def _density_ratio(x: Any, narrow: Any, wide: Any) -> Any:
    """Of two centred normals with these precisions, wide over narrow, and at most e³⁰."""
    # exp(u) as a cubic's 32nd power, which vectorises. It is within 0.1% up to u = 5.
    u = np.minimum(x * x * (narrow - wide), _F(60)) * _F(1 / 64)
    power = _F(1) + u * (_F(1) + u * (_F(1 / 2) + u * _F(1 / 6)))
    for _ in range(5):
        power = power * power
    return np.sqrt(wide / narrow) * power


@kernel
def _match_priors(
    estimates: np.ndarray,
    variances: np.ndarray,
    odds: np.ndarray,
    extra: np.ndarray | None,
    precisions: np.ndarray,
    shifts: np.ndarray,
) -> None:
    """Set each normal prior to give the posterior mean and variance that the mixture gives."""
    one = _F(1)
    for k in range(len(estimates)):
        estimate, variance, precision, shift = estimates[k], variances[k], precisions[k], shifts[k]
        prior_odds = odds[k]
        for p in range(len(estimate)):
            x, v = estimate[p], variance[p]
            more = _F(0) if extra is None else extra[k, p]
            narrow, wide = _F(NO_EDGE_VARIANCE) + more, _F(EDGE_VARIANCE) + more
            without, within, own = one / (narrow + v), one / (wide + v), one / v
            chance = one - one / (one + prior_odds * _density_ratio(x, without, within))
            gap = wide * within - narrow * without
            kept = narrow * without + chance * gap
            spread = kept * v + chance * (one - chance) * (gap * x) * (gap * x)
            matched = max(one / spread - own, one / wide)
            precision[p] = matched
            shift[p] = x * (kept * matched - (one - kept) * own)


@kernel
def _add_priors(gram: np.ndarray, precisions: np.ndarray, plains: np.ndarray) -> None:
    """To A's diagonal, whose old values go to `plains`."""
    for k in range(len(plains)):
        diagonal, precision, plain = gram[k * (k + 3) // 2], precisions[k], plains[k]
        for p in range(len(plain)):
            plain[p] = diagonal[p]
            diagonal[p] += precision[p]


@kernel
def _remove_priors(
    gram: np.ndarray,
    precisions: np.ndarray,
    shifts: np.ndarray,
    plains: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """From A's diagonal, and each type's own from its posterior."""
    for k in range(len(plains)):
        diagonal, plain = gram[k * (k + 3) // 2], plains[k]
        for p in range(len(plain)):
            diagonal[p] = plain[p]
        mean, variance, precision, shift = means[k], variances[k], precisions[k], shifts[k]
        for p in range(len(mean)):
            total = _F(1) / variance[p]
            own = _F(1) / max(total - precision[p], _F(MOST_ERROR**-2))
            mean[p], variance[p] = (mean[p] * total - shift[p]) * own, own
