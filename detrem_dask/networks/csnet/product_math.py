"""The normal equations of many gene pairs at once, as matrix products.

With V = Hs and U = 1/V, a pair (j, j′) has b[k] = Σ_i H[i,k] (ZU)[i,j] (ZU)[i,j′] and
A[k,l] = Σ_i H[i,k] H[i,l] U[i,j] U[i,j′]. Since V·U = 1, Σ_l s[l,j] A[k,l] = Σ_i H[i,k] U[i,j′],
which does not depend on j. So one row of A follows from the others, and needs no product.
"""

import functools

import numpy as np

from detrem_dask.numerics.jit import kernel


class Products:
    """left · diag(f) · rightᵀ for several rows f of `factors` (factor, sample), as one product."""

    def __init__(self, factors: np.ndarray, dtype: np.dtype, most_rows: int) -> None:
        # Values too small to matter would make float32 products subnormal, which is very slow.
        self._factors = np.where(np.abs(factors) < 1e-16, 0, factors).astype(dtype, order="C")
        self._stack = np.empty((most_rows, factors.shape[1]), dtype)

    def __call__(
        self, which: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        """Fill `out` (product, left gene, right gene); `which` (left gene, product) picks f."""
        stack = self._stack[: which.size]
        _scale_rows(self._factors, np.ascontiguousarray(which), left, stack)
        np.matmul(stack, right.T, out=out.reshape(which.size, len(right)))
        return out


@functools.cache
def pivoted_orders(types: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pivot type: the types with it and the last swapped, and A's entries in that order.

    Entries are positions in the lower triangle, row by row, so the pivot's row comes last.
    """
    orders = np.tile(np.arange(types), (types, 1))
    np.fill_diagonal(orders, types - 1)
    orders[:, -1] = np.arange(types)
    first, second = (orders[:, side] for side in np.tril_indices(types))
    high, low = np.maximum(first, second), np.minimum(first, second)
    return orders, high * (high + 1) // 2 + low


@kernel
def _scale_rows(factors: np.ndarray, which: np.ndarray, left: np.ndarray, out: np.ndarray) -> None:
    genes, products = which.shape
    for gene in range(genes):
        values = left[gene]
        for product in range(products):
            factor, row = factors[which[gene, product]], out[product * genes + gene]
            for i in range(len(values)):
                row[i] = factor[i] * values[i]


@kernel
def derive_last_row(
    gram: np.ndarray, orders: np.ndarray, variance: np.ndarray, weight_sums: np.ndarray
) -> None:
    """Complete `gram` (entry, left gene, right gene), whose types are in `orders` (left gene, K).

    `variance` is the left genes' s, and `weight_sums` the right genes' HᵀU, both (K, gene).
    """
    last = orders.shape[1] - 1
    for gene in range(len(orders)):
        order = orders[gene]
        inverse = gram.dtype.type(1 / variance[order[last], gene])
        for k in range(last + 1):
            entry, total = gram[last * (last + 1) // 2 + k, gene], weight_sums[order[k]]
            for j in range(len(entry)):
                entry[j] = total[j] * inverse
            for other in range(last):
                share = gram.dtype.type(variance[order[other], gene] / variance[order[last], gene])
                known = gram[max(k, other) * (max(k, other) + 1) // 2 + min(k, other), gene]
                for j in range(len(entry)):
                    entry[j] -= share * known[j]


@kernel
def restore_order(values: np.ndarray, pivots: np.ndarray) -> None:
    """Undo each left gene's swap of types in `values` (K, left gene, right gene)."""
    for gene in range(len(pivots)):
        a, b = values[pivots[gene], gene], values[-1, gene]
        for j in range(len(a)):
            a[j], b[j] = b[j], a[j]
