"""Which estimates are edges: an empirical-Bayes prior, fitted to a histogram of all pairs.

Pairs are counted by standard error and z-score, and the counts add across tiles. As in adaptive
shrinkage (Stephens 2017), the prior is a mixture of fixed normals whose weights are fitted.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import isotonic_regression
from scipy.special import ndtri, softmax

from detrem_dask.numerics.jit import kernel

# No pair below this is an edge, so one pass can keep all that might be.
LEAST_Z = 2.5

_Z_SCALE, _Z_STEP, _Z_SIDE = 4.0, 1 / 64, 256
_LEAST_ERROR, _ERROR_STEP, _ERROR_BINS = 0.003, 0.1, 68
Z_SCORES = _Z_SCALE * np.sinh(_Z_STEP * np.arange(-_Z_SIDE, _Z_SIDE + 1))
ERRORS = _LEAST_ERROR * np.exp(_ERROR_STEP * np.arange(_ERROR_BINS))
SHAPE = (len(ERRORS), len(Z_SCORES))
_MOST_ERROR = float(ERRORS[-1])
_MOST_OVERSHOOT = 1.25  # Errors in two genes' variances can scale a true edge by this much

_NO_EDGE_SDS = np.array([0.0, 0.03])
_EDGE_SD, _LEAST_EDGE, _EDGE_STEP = 0.04, 0.2, 0.075
_ROUNDS = 300
_PRIOR_PAIRS = 10  # With no edge, added at each standard error
_POWER = 0.8


def grid_position(estimate: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fractional places along ERRORS and Z_SCORES, which may lie beyond the grid."""
    relative = np.maximum(error * (1 / _LEAST_ERROR), 1)
    z_place = np.arcsinh(estimate / relative * (1 / (_LEAST_ERROR * _Z_SCALE)))
    z_place *= 1 / _Z_STEP
    z_place += _Z_SIDE
    return np.log(relative, out=relative) * (1 / _ERROR_STEP), z_place


def count_pairs(
    estimate: np.ndarray, error: np.ndarray, is_counted: np.ndarray, most: float, counts: np.ndarray
) -> np.ndarray:
    """Add entries (cell_type, pair) to `counts`, and return the candidates' flat positions.

    An entry is passed over if its error is beyond the grid. So is one far beyond ±`most`, which
    shows a covariance that the model does not have, such as one between two types.
    """
    size = np.abs(estimate)
    is_counted = is_counted & (error < _MOST_ERROR) & (size < _MOST_OVERSHOOT * most + error)
    _add_to_counts(*grid_position(estimate, error), is_counted, counts)
    return np.flatnonzero(is_counted & (size >= LEAST_Z * error))


@kernel
def _add_to_counts(
    error_places: np.ndarray, z_places: np.ndarray, is_counted: np.ndarray, counts: np.ndarray
) -> None:
    half, last = np.float32(0.5), np.float32(2 * _Z_SIDE)
    bins, weights = np.empty((2, is_counted.shape[1]), np.uint32)
    for k in range(len(counts)):
        error_place, z_place, own = error_places[k], z_places[k], is_counted[k]
        # Two loops with no branch: the first vectorises.
        for p in range(len(bins)):
            row = np.int32(error_place[p] + half)
            column = np.int32(min(max(z_place[p], half - half), last) + half)
            bins[p] = row * (2 * _Z_SIDE + 1) + column if own[p] else p % 256
            weights[p] = own[p]
        flat = counts[k].reshape(-1)
        for p in range(len(bins)):
            flat[bins[p]] += weights[p]


@dataclass(frozen=True)
class EdgePosterior:
    """One type's tables, each (error, z-score)."""

    log_q: np.ndarray
    mean: np.ndarray

    def look_up(self, estimate: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """q-values and posterior means."""
        places = np.stack(grid_position(estimate, error))
        log_q, mean = (
            map_coordinates(table, places, order=1, mode="nearest")
            for table in (self.log_q, self.mean)
        )
        return np.exp(log_q), mean


def fit_posterior(counts: np.ndarray, most: float) -> EdgePosterior:
    """From one type's `counts`. True values lie within ±`most`."""
    sizes = np.linspace(_LEAST_EDGE, most, round((most - _LEAST_EDGE) / _EDGE_STEP) + 1)
    nulls = len(_NO_EDGE_SDS)
    centres = np.concatenate([np.zeros(nulls), sizes, -sizes])
    widths = np.concatenate([_NO_EDGE_SDS, np.full(2 * len(sizes), _EDGE_SD)]) ** 2
    variances = ERRORS[:, None] ** 2 + widths

    def log_density(rows: np.ndarray | int, z_scores: np.ndarray) -> np.ndarray:
        gaps = (ERRORS[rows] * z_scores)[:, None] - centres
        return -(gaps**2 / variances[rows] + np.log(variances)[rows]) / 2

    rows, columns = np.nonzero(counts)
    rates, weights = _fit_prior(counts, log_density(rows, Z_SCORES[columns]), nulls)
    is_edge = np.arange(len(centres)) >= nulls
    null_chance, mean = np.empty((2, *SHAPE))
    for row, rate in enumerate(rates):
        prior = weights * np.where(is_edge, rate, 1 - rate)
        chance = softmax(log_density(row, Z_SCORES) + np.log(prior), axis=1)
        gaps = ERRORS[row] * Z_SCORES[:, None] - centres
        null_chance[row] = chance[:, :nulls].sum(axis=1)
        mean[row] = (chance * (centres + gaps * widths / variances[row])).sum(axis=1)
    q_values = _q_values(null_chance, counts * (np.abs(Z_SCORES) >= LEAST_Z))
    return EdgePosterior(np.log(np.maximum(q_values, 1e-30)), np.clip(mean, -most, most))


def _fit_prior(
    counts: np.ndarray, log_density: np.ndarray, nulls: int
) -> tuple[np.ndarray, np.ndarray]:
    """By EM: the share of edges at each error, and the normals' weights within each class.

    Well-measured pairs are of genes that the type expresses, and are edges more often. So the
    share may fall as the error grows, but not rise, which keeps noise from passing for edges.
    `log_density` is (bin with pairs, normal).
    """
    row, count = np.nonzero(counts)[0], counts[counts > 0]
    density = np.exp(np.maximum(log_density - log_density.max(axis=1, keepdims=True), -200))
    classes = density[:, :nulls].copy(), density[:, nulls:].copy()
    weights = [np.full(part.shape[1], 1 / part.shape[1]) for part in classes]
    pairs = counts.sum(axis=1) + _PRIOR_PAIRS
    # This floor lets a lone edge be found, on evidence that all pairs together rarely give.
    least = 0.1 / pairs.sum()
    rate = np.full(len(counts), 1e-3)
    for _ in range(_ROUNDS):
        shares = 1 - rate[row], rate[row]
        fits = [s * (part @ w) for s, part, w in zip(shares, classes, weights, strict=True)]
        scale = count / (fits[0] + fits[1])
        for share, part, weight in zip(shares, classes, weights, strict=True):
            # One more pair, spread evenly, keeps every size of edge possible.
            weight[:] = weight * ((scale * share) @ part) + 1 / len(weight)
            weight /= weight.sum()
        edges = np.bincount(row, fits[1] * scale, len(counts))
        # One edge is discounted, or the most extreme pair would vouch for itself.
        kept = max(edges.sum() - 1, 0) / max(edges.sum(), 1)
        falling = isotonic_regression(kept * edges / pairs, weights=pairs, increasing=False).x
        rate = np.maximum(falling, least)
    return rate, np.concatenate(weights)


def _q_values(null_chance: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean chance of no edge, over all pairs that are at least as sure as a bin's."""
    order = np.argsort(null_chance, axis=None, kind="stable")
    chance, count = null_chance.ravel()[order], counts.ravel()[order]
    total = np.cumsum(count)
    q_values = np.empty(len(order))
    q_values[order] = np.divide(
        np.cumsum(chance * count), total, out=chance.copy(), where=total > 0
    )
    # Where an edge is less likely than not, it does not ride on the surer ones.
    return np.where(null_chance > 0.5, null_chance, q_values.reshape(null_chance.shape))


def least_z_scores(posterior: EdgePosterior, fdr: float) -> np.ndarray:
    """At each error, the least |z| of a bin that is called; infinite if none is."""
    is_called = posterior.log_q <= np.log(fdr)
    return np.where(is_called, np.maximum(np.abs(Z_SCORES), LEAST_Z), np.inf).min(axis=1)


def detectable(counts: np.ndarray, posterior: EdgePosterior, fdr: float, share: float) -> float:
    """The least true value that is found 4 times in 5, at a quantile `share` of the errors."""
    pairs = np.cumsum(counts.sum(axis=1))
    if not pairs[-1]:
        return np.inf
    row = np.searchsorted(pairs, share * pairs[-1])
    lone_edge = max(-ndtri(fdr / pairs[-1] / 2), LEAST_Z)
    needed = least_z_scores(posterior, fdr)[row]
    return float(ERRORS[row] * ((needed if np.isfinite(needed) else lone_edge) + ndtri(_POWER)))
