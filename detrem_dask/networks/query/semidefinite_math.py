"""The correlation matrix nearest to a symmetric one in the Frobenius norm (Higham 2002).

It is the positive part of G + diag(y) for the y that gives it a unit diagonal. That y minimises
½‖(G + diag(y))₊‖² − Σy, which is smooth and convex.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components


def nearest_correlation(matrix: np.ndarray) -> np.ndarray:
    """In float64. `matrix` has a unit diagonal, and comes back unchanged if it is semi-definite."""
    nearest = matrix.astype(np.float64)
    # Unconnected genes stay so, and each group is a smaller problem.
    _, groups = connected_components(csr_array(matrix != 0), directed=False)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        block = np.ix_(groups == group, groups == group)
        if np.linalg.eigvalsh(nearest[block])[0] < 0:
            nearest[block] = _solve_dual(nearest[block])
    return nearest


def _solve_dual(matrix: np.ndarray) -> np.ndarray:
    def factor(shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positive part as F·Fᵀ, and the negative eigenvalues."""
        values, vectors = np.linalg.eigh(matrix + np.diag(shift))
        return vectors[:, values > 0] * np.sqrt(values[values > 0]), values[values < 0]

    def dual(shift: np.ndarray) -> tuple[float, np.ndarray]:
        root, negative = factor(shift)
        # The objective less a large constant, ½‖G‖², which would drown its last changes.
        return (shift @ shift - negative @ negative) / 2, np.vecdot(root, root) - 1

    limits = {"gtol": 1e-7, "ftol": 0, "maxcor": 30}
    shift = minimize(dual, np.zeros(len(matrix)), jac=True, method="L-BFGS-B", options=limits).x
    root = factor(shift)[0]
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    nearest = np.clip(root @ root.T, -1, 1)
    np.fill_diagonal(nearest, 1)
    return nearest
