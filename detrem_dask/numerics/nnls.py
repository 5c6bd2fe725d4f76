"""Non-negative least squares from normal equations, for many small problems at once."""

import numpy as np

from detrem_dask.numerics.jit import kernel

_TOLERANCE = 1e-13


def solve_nonnegative(gram: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimise ‖Dx − y‖ over x ≥ 0, given `gram` = DᵀD and `target` = Dᵀy.

    `target` is (problem, K). `gram` is (problem, K, K), or one (K, K) for all problems.
    """
    grams = np.ascontiguousarray(gram, dtype=np.float64).reshape(-1, *gram.shape[-2:])
    return _active_set(grams, np.ascontiguousarray(target, dtype=np.float64))


def regress_nonnegative(design: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Coefficients (response, K) of `responses` (response, sample) on `design` (sample, K)."""
    return solve_nonnegative(design.T @ design, responses @ design)


@kernel
def _solve_free(
    gram: np.ndarray, target: np.ndarray, free: np.ndarray, factor: np.ndarray, z: np.ndarray
) -> bool:
    """Cholesky solve over the free coefficients. False if their columns are dependent."""
    size = len(target)
    for i in range(size):
        z[i] = 0.0
        for j in range(i + 1):
            factor[i, j] = 0.0
            if free[i] and free[j]:
                value = gram[i, j]
                for k in range(j):
                    value -= factor[i, k] * factor[j, k]
                if j < i:
                    factor[i, j] = value / factor[j, j]
                    z[i] -= factor[i, j] * z[j]
                elif value > _TOLERANCE * gram[i, i]:
                    factor[i, i] = np.sqrt(value)
                    z[i] = (z[i] + target[i]) / factor[i, i]
                else:
                    return False
    for i in range(size - 1, -1, -1):
        if free[i]:
            for j in range(i + 1, size):
                z[i] -= factor[j, i] * z[j]
            z[i] /= factor[i, i]
    return True


@kernel
def _active_set(grams: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Lawson and Hanson's algorithm (Solving Least Squares Problems, chapter 23)."""
    count, size = targets.shape
    solutions = np.zeros((count, size))
    factor, z = np.zeros((size, size)), np.zeros(size)
    free, barred = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for problem in range(count):
        gram, target, x = grams[problem % len(grams)], targets[problem], solutions[problem]
        for k in range(size):
            free[k] = barred[k] = False
        for _ in range(10 * size):
            entering, steepest = -1, 0.0
            for k in range(size):
                if not (free[k] or barred[k]) and gram[k, k] > 0:
                    gradient = target[k]
                    for j in range(size):
                        gradient -= gram[k, j] * x[j]
                    slope = gradient / np.sqrt(gram[k, k])
                    if gradient > _TOLERANCE * abs(target[k]) and slope > steepest:
                        entering, steepest = k, slope
            if entering < 0:
                break
            free[entering] = True
            if not _solve_free(gram, target, free, factor, z) or z[entering] <= 0:
                free[entering], barred[entering] = False, True
                continue
            while True:
                # Step toward the unconstrained solution until a coefficient reaches 0.
                leaving, step = -1, 1.0
                for k in range(size):
                    if free[k] and z[k] <= 0 and x[k] <= step * (x[k] - z[k]):
                        leaving, step = k, x[k] / (x[k] - z[k]) if x[k] > 0 else 0.0
                for k in range(size):
                    x[k] = z[k] if leaving < 0 else max(0.0, x[k] + step * (z[k] - x[k]))
                    barred[k] = False
                if leaving < 0:
                    break
                x[leaving], free[leaving] = 0.0, False
                _solve_free(gram, target, free, factor, z)
    return solutions
