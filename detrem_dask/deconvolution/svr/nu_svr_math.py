"""Linear ν-support vector regression (Schölkopf et al. 2000), by an interior-point method.

    minimise ½‖w‖² + C (ν n ε + Σ_i max(0, |y_i − x_i·w − b| − ε)),  with C = 1

Each gene gives two constraints a·v + ξ ≥ c on v = (w, b, ε), one for each sign. So a Newton step
solves only K + 2 equations, where LIBSVM's steps work on the n × n kernel matrix.
"""

import numpy as np

from detrem_dask.numerics.jit import kernel

_MOST_STEPS = 100  # Fits take 15 to 30.
_GAP = 1e-9  # The mean product of a slack and its multiplier at which a fit has converged
_INSIDE = 0.995  # Of the way to the nearest bound


def fit_nu_svr(design: np.ndarray, response: np.ndarray, nu: float) -> np.ndarray:
    """The weights w of the rows of `design` (cell_type, gene)."""
    ones = np.ones(len(response))
    signed = np.vstack([design, ones])
    constraints = np.vstack([np.hstack([signed, -signed]), np.tile(ones, 2)])
    return _interior_point(constraints, np.concatenate([response, -response]), nu)[:-2]


@kernel
def _interior_point(a: np.ndarray, c: np.ndarray, nu: float) -> np.ndarray:
    """Mehrotra's predictor and corrector. Slack t has the multiplier α, and ξ has 1 − α."""
    size, count = a.shape
    v, alpha, xi = np.zeros(size), np.full(count, nu / 2), np.maximum(c, 0) + 1
    t, ridge = xi - c, np.ones(size)
    ridge[-2:] = 0
    for _ in range(_MOST_STEPS):
        beta = 1 - alpha
        gap = (alpha @ t + beta @ xi) / (2 * count)
        if gap < _GAP:
            break
        d = 1 / (t / alpha + xi / beta)
        matrix = (a * d) @ a.T + np.diag(ridge + 1e-12)
        gradient = ridge * v - a @ alpha
        gradient[-1] += nu * count / 2
        aim_t, aim_xi = -t, -xi
        for is_corrector in (False, True):
            dv = np.linalg.solve(matrix, a @ (d * (aim_t - aim_xi)) - gradient)
            d_alpha = d * (aim_t - aim_xi - dv @ a)
            dt, d_xi = aim_t - t * d_alpha / alpha, aim_xi + xi * d_alpha / beta
            steepest = _INSIDE
            for j in range(count):
                falls = (-d_alpha[j] / alpha[j], d_alpha[j] / beta[j], -dt[j] / t[j])
                steepest = max(steepest, -d_xi[j] / xi[j], *falls)
            step = _INSIDE / steepest
            if not is_corrector:
                moved = step * d_alpha
                reached = (alpha + moved) @ (t + step * dt) + (beta - moved) @ (xi + step * d_xi)
                aim = gap * (reached / (2 * count * gap)) ** 3
                aim_t = (aim - d_alpha * dt) / alpha - t
                aim_xi = (aim + d_alpha * d_xi) / beta - xi
        v += step * dv
        alpha += step * d_alpha
        t += step * dt
        xi += step * d_xi
    return v
