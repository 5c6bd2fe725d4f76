"""A K×K weighted least-squares solve for each gene pair, vectorised across pairs."""

import numpy as np

from detrem_dask.numerics.jit import kernel

# Pairs solved together: enough to fill vector registers, few enough to stay in cache.
_LANES = 512


@kernel
def solve_pairs(
    gram: np.ndarray,
    target: np.ndarray,
    solution: np.ndarray,
    variance: np.ndarray,
    inflation: np.ndarray,
) -> None:
    """Solve A x = b for each column, by Cholesky: A = LLᵀ, W = L⁻¹, x = WᵀWb.

    `gram` holds A's lower triangle row by row (K(K+1)/2, pair) and `target` holds b (K, pair).
    Fills `solution` with x and `variance` with diag(A⁻¹), both (K, pair), and `inflation` (pair,)
    with Σ_k A[k,k]·A⁻¹[k,k], which bounds the loss of precision and is NaN if A is singular.
    """
    types, pairs = target.shape
    lower = np.empty((len(gram), _LANES), gram.dtype)  # L, with 1/L[i,i] on the diagonal; then W
    forward = np.empty((types, _LANES), gram.dtype)  # Wb
    total = np.empty(_LANES, gram.dtype)
    zero, one = gram.dtype.type(0), gram.dtype.type(1)
    for start in range(0, pairs, _LANES):
        stop = min(start + _LANES, pairs)
        size = stop - start
        for i in range(types):
            row = i * (i + 1) // 2
            for j in range(i + 1):
                column = j * (j + 1) // 2
                entry, given = lower[row + j], gram[row + j, start:stop]
                for p in range(size):
                    total[p] = given[p]
                for k in range(j):
                    a, b = lower[row + k], lower[column + k]
                    for p in range(size):
                        total[p] -= a[p] * b[p]
                if j < i:
                    pivot = lower[column + j]
                    for p in range(size):
                        entry[p] = total[p] * pivot[p]
                else:
                    for p in range(size):
                        entry[p] = one / np.sqrt(total[p])
        for i in range(types):
            row = i * (i + 1) // 2
            pivot = lower[row + i]
            for j in range(i):
                for p in range(size):
                    total[p] = zero
                for k in range(j, i):
                    a, b = lower[row + k], lower[k * (k + 1) // 2 + j]
                    for p in range(size):
                        total[p] -= a[p] * b[p]
                entry = lower[row + j]
                for p in range(size):
                    entry[p] = total[p] * pivot[p]
            entry = forward[i]
            for p in range(size):
                entry[p] = zero
            for j in range(i + 1):
                a, b = lower[row + j], target[j, start:stop]
                for p in range(size):
                    entry[p] += a[p] * b[p]
        loss = inflation[start:stop]
        for p in range(size):
            loss[p] = zero
        for k in range(types):
            x, v = solution[k, start:stop], variance[k, start:stop]
            for p in range(size):
                x[p] = v[p] = zero
            for i in range(k, types):
                a, b = lower[i * (i + 1) // 2 + k], forward[i]
                for p in range(size):
                    x[p] += a[p] * b[p]
                    v[p] += a[p] * a[p]
            given = gram[k * (k + 1) // 2 + k, start:stop]
            for p in range(size):
                loss[p] += given[p] * v[p]
