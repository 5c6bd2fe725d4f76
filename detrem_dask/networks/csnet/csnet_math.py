"""CSNet's dense estimate for a tile of gene pairs (Su et al. 2024).

The weights of a pair factor by gene, so the normal equations of all pairs in a tile are matrix
products of per-gene factors. A tile is worked through in strips of rows, to bound memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detrem_dask.networks.csnet.product_math import (
    Products,
    derive_last_row,
    pivoted_orders,
    restore_order,
)
from detrem_dask.numerics.jit import kernel
from detrem_dask.numerics.moments import Regression, present_types, pseudo_inverse
from detrem_dask.numerics.pair_solver import solve_pairs

OutOfRange = Literal["significant", "zero", "clip"]

WEIGHT_FLOOR = 1e-4
# An entry outside [−1, 1] is clipped if it is this many standard errors from 0; else it is 0.
_ERRORS_TO_CLIP = {"significant": 5.0, "zero": np.inf, "clip": 0.0}
# A float32 solve that would lose more than this factor in precision is done again in float64.
_MOST_INFLATION = 300.0
# Rows of one matrix product: enough for BLAS to run at full speed.
_PRODUCT_ROWS = 2048


@dataclass(frozen=True)
class GeneBlock:
    """Per-gene factors, on a scale where each gene's variance is about 1."""

    residual: np.ndarray  # Z, or Z·U for `wls` (gene, sample)
    weight: np.ndarray  # U = 1/V (gene, sample); no rows for `ols`
    weight_sums: np.ndarray  # HᵀU (present type, gene)
    is_floored: np.ndarray  # Whether U differs from 1/V anywhere (gene,)
    variance: np.ndarray  # s, with negative values at 0 (present type, gene)
    inverse_sd: np.ndarray  # 1/√s, or 0 where the gene is not estimable (solved type, gene)

    def part(self, genes: slice) -> "GeneBlock":
        by_type = (self.weight_sums, self.variance, self.inverse_sd)
        sums, variance, inverse_sd = (np.ascontiguousarray(values[:, genes]) for values in by_type)
        return GeneBlock(
            self.residual[genes],
            self.weight[genes],
            sums,
            self.is_floored[genes],
            variance,
            inverse_sd,
        )


@dataclass(frozen=True)
class Strip:
    """Some rows of a tile. Its arrays are valid until the next strip is made."""

    first_row: int
    first_column: int
    correlation: np.ndarray  # (cell_type, row, column); 0 on and below the matrix's diagonal
    null_variance: np.ndarray  # Of a correlation whose true value is 0


def product_count(types: int, regression: Regression) -> int:
    """Matrix products for each pair in one fit."""
    return types + (types * (types + 1) // 2 if regression == "wls" else 0)


def strip_rows(types: int, regression: Regression, samples: int) -> int:
    """Long cohorts get shorter strips, since their stacked factors take more memory."""
    rows = min(_PRODUCT_ROWS, max(512, 4_000_000 // samples))
    return max(8, min(256, rows // product_count(types, regression) // 8 * 8))


class PairEstimator:
    """The regression for one set of samples. `proportions` is (sample, cell_type).

    Types that are not `wanted` may be left at 0, where that saves work.
    """

    def __init__(
        self,
        proportions: np.ndarray,
        regression: Regression,
        out_of_range: OutOfRange,
        dtype: str,
        wanted: Sequence[int] | None = None,
    ) -> None:
        self._types = proportions.shape[1]
        self._present = present_types(proportions)
        self._proportions = np.ascontiguousarray(proportions[:, self._present].T)
        self._is_weighted = regression == "wls"
        self._dtype = np.dtype(dtype)
        self._errors_to_clip = _ERRORS_TO_CLIP[out_of_range]
        # H = P², with each type's largest value at 1 to stay within float32's range.
        self._type_scale = self._proportions.max(axis=1) ** 2
        self._squares = h = self._proportions**2 / self._type_scale[:, None]
        self._solved = np.arange(len(h))  # Among the present types
        if self._is_weighted:
            first, second = np.tril_indices(len(h))
            self._factors = np.vstack([h, h[first] * h[second]])  # Of b, then of A
        else:
            if wanted is not None:
                self._solved = np.flatnonzero(np.isin(self._present, wanted))
            self._factors = c = pseudo_inverse(h.T)[self._solved]
            self._null_forms = (c[:, None] ** 2 * h) @ h.T

    def prepare(
        self, expression: np.ndarray, samples: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> GeneBlock:
        """Factors of the genes in `expression` (gene, any sample), over the columns `samples`."""
        variance = np.maximum(variance[self._present], 0) * self._type_scale[:, None]
        level = self._squares.mean(axis=1) @ variance  # The mean of V
        scale = np.divide(1, np.sqrt(level), out=np.zeros_like(level), where=level > 0)
        variance = np.ascontiguousarray(variance * scale**2)
        residual = np.empty((len(expression), len(samples)), self._dtype)
        weight = np.empty((len(expression) * self._is_weighted, len(samples)), self._dtype)
        is_floored = _fill_factors(
            expression,
            samples,
            self._proportions,
            self._squares,
            np.ascontiguousarray(mean[self._present]),
            variance,
            scale,
            residual,
            weight,
        )
        weight_sums = (self._squares @ weight.T).astype(self._dtype)
        solved = variance[self._solved]
        inverse_sd = np.divide(1, np.sqrt(solved), out=np.zeros_like(solved), where=solved > 0)
        return GeneBlock(
            residual, weight, weight_sums, is_floored, variance, inverse_sd.astype(self._dtype)
        )

    def strips(self, left: GeneBlock, right: GeneBlock, height: int) -> Iterator[Strip]:
        """The pairs of `left` with `right`; only those above the diagonal if they are one block."""
        genes, types = len(left.residual), len(self._solved)
        height = min(height, genes)
        products = Products(self._factors, self._dtype, len(self._factors) * height)
        layers = 2 * types + len(self._factors) * self._is_weighted
        buffer = np.empty(layers * height * len(right.residual), self._dtype)
        solve = self._weighted if self._is_weighted else self._ordinary
        for first_row in range(0, genes, height):
            rows = left.part(slice(first_row, first_row + height))
            first_column = first_row if left is right else 0
            columns = right.part(slice(first_column, None))
            shape = (layers, len(rows.residual), len(columns.residual))
            work = buffer[: math.prod(shape)].reshape(shape)
            correlation, variance = work[:types], work[types : 2 * types]
            solve(products, rows, columns, correlation, variance, work[2 * types :])
            limit = self._dtype.type(self._errors_to_clip**2)
            _to_correlation(
                correlation, variance, rows.inverse_sd, columns.inverse_sd, limit, left is right
            )
            yield Strip(first_row, first_column, *map(self._all_types, (correlation, variance)))

    def _ordinary(
        self,
        products: Products,
        left: GeneBlock,
        right: GeneBlock,
        covariance: np.ndarray,
        variance: np.ndarray,
        _: np.ndarray,
    ) -> None:
        which = np.tile(np.arange(len(covariance)), (len(left.residual), 1))
        products(which, left.residual, right.residual, covariance)
        forms = (left.variance.T @ self._null_forms).astype(self._dtype)
        np.matmul(forms, right.variance.astype(self._dtype), out=variance)

    def _weighted(
        self,
        products: Products,
        left: GeneBlock,
        right: GeneBlock,
        covariance: np.ndarray,
        variance: np.ndarray,
        work: np.ndarray,
    ) -> None:
        types, _, columns = covariance.shape
        target, gram = work[:types], work[types:]
        # Deriving the row of the type with the largest share of V loses the least precision.
        pivots = np.argmax(left.variance * left.weight_sums, axis=0)
        orders, entries = (table[pivots] for table in pivoted_orders(types))
        entries += types
        products(orders, left.residual, right.residual, target)
        products(entries[:, :-types], left.weight, right.weight, gram[:-types])
        derive_last_row(gram, orders, left.variance, right.weight_sums)
        if len(floored := np.flatnonzero(left.is_floored)):
            last_row = np.empty((types, len(floored), columns), self._dtype)
            gram[-types:, floored] = products(
                entries[floored, -types:], left.weight[floored], right.weight, last_row
            )
        inflation = np.empty(covariance[0].size, self._dtype)
        a, b, x, v = (part.reshape(len(part), -1) for part in (gram, target, covariance, variance))
        solve_pairs(a, b, x, v, inflation)
        restore_order(covariance, pivots)
        restore_order(variance, pivots)
        most = _MOST_INFLATION * types if self._dtype == np.float32 else 1e13
        shaky = np.flatnonzero(~(inflation < most))
        for start in range(0, len(shaky), 128):
            i, j = np.divmod(shaky[start : start + 128], columns)
            covariance[:, i, j], variance[:, i, j] = self._solve_exactly(left, right, i, j)

    def _all_types(self, values: np.ndarray) -> np.ndarray:
        if len(values) == self._types:
            return values
        whole = np.zeros((self._types, *values.shape[1:]), values.dtype)
        whole[self._present[self._solved]] = values
        return whole

    def _solve_exactly(
        self, left: GeneBlock, right: GeneBlock, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """Covariance and null variance of single pairs in float64; 0 if A is singular even so."""
        of_b, of_a = np.split(self._factors, [len(self._solved)])
        target = of_b @ np.multiply(left.residual[i], right.residual[j], dtype=float).T
        gram = of_a @ np.multiply(left.weight[i], right.weight[j], dtype=float).T
        result, inflation = np.empty((2, *target.shape)), np.empty(len(i))
        solve_pairs(gram, target, result[0], result[1], inflation)
        return np.where(inflation < 1e13, result, 0)


@kernel
def _fill_factors(
    expression: np.ndarray,
    samples: np.ndarray,
    proportions: np.ndarray,
    squares: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    scale: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
) -> np.ndarray:
    """Z = X − Pμ and U = 1 / max(Hs, floor), with each gene scaled so that Hs averages 1.

    Returns whether each gene's U differs from 1/Hs anywhere.
    """
    count, is_floored = len(samples), scale == 0
    z, v = np.empty(count), np.empty(count)
    for gene in range(len(expression)):
        x, out, gene_scale = expression[gene], residual[gene], scale[gene]
        for i in range(count):
            z[i] = x[samples[i]]
        for k in range(len(mean)):
            p, level = proportions[k], mean[k, gene]
            for i in range(count):
                z[i] -= level * p[i]
        if len(weight):
            for i in range(count):
                v[i] = 0.0 if gene_scale > 0 else 1.0
            for k in range(len(mean)):
                h, level = squares[k], variance[k, gene]
                for i in range(count):
                    v[i] += level * h[i]
            u, floored = weight[gene], 0
            for i in range(count):
                floored += v[i] < WEIGHT_FLOOR
                inverse = 1.0 / max(v[i], WEIGHT_FLOOR)
                u[i] = inverse
                z[i] *= inverse
            is_floored[gene] |= floored > 0
        for i in range(count):
            out[i] = z[i] * gene_scale
    return is_floored


@kernel
def _to_correlation(
    values: np.ndarray,
    variance: np.ndarray,
    row_scale: np.ndarray,
    column_scale: np.ndarray,
    squared_errors_to_clip: float,
    is_diagonal: bool,
) -> None:
    """Turn covariances and their null variances into those of correlations within [−1, 1]."""
    types, rows, columns = values.shape
    zero, one = values.dtype.type(0), values.dtype.type(1)
    for k in range(types):
        for i in range(rows):
            r, v, a, b = values[k, i], variance[k, i], row_scale[k, i], column_scale[k]
            for j in range(columns):
                scale = a * b[j]
                value, noise = r[j] * scale, v[j] * scale * scale
                clipped = one if value > zero else -one
                outside = clipped if value * value > squared_errors_to_clip * noise else zero
                r[j] = value if abs(value) <= one else outside
                v[j] = noise
            if is_diagonal:
                for j in range(i + 1):
                    r[j] = zero
