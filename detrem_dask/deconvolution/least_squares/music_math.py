"""MuSiC's reweighted NNLS (Wang et al. 2019), and DeTREM's gene penalty (O'Neill et al. 2023).

A weighted fit needs only the K×K normal equations: the weights times the signature's column
products, which is one matrix product for a whole chunk of samples.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.numerics.jit import kernel
from detrem_dask.numerics.nnls import solve_nonnegative

NU = 1e-4
MOST_FITS = 1001
# Genes are taken in slabs, so that their weights are still in cache for the matrix product.
_SLAB = 512


@dataclass(frozen=True)
class Model:
    signature: np.ndarray  # D (cell_type, gene)
    variance: np.ndarray  # S²σ (cell_type, gene)
    penalty: np.ndarray  # (gene,)
    centred: bool = False
    normalised: bool = False
    reweighted: bool = True
    tolerance: float = 0.01
    keeps_zeros: bool = False  # Whether a sample's fit includes the genes that it lacks


@dataclass(frozen=True)
class MusicFit:
    """Rows are samples. One that cannot be fitted has all-zero coefficients."""

    coefficients: np.ndarray  # q (sample, cell_type)
    nominal_variance: np.ndarray  # The authors' variance of q/Σq (sample, cell_type)
    r_squared: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    _weight_slabs: list[np.ndarray]

    @property
    def weights(self) -> np.ndarray:
        """(sample, gene); 0 for a gene left out of the sample's fit."""
        return np.hstack(self._weight_slabs)


def detrem_penalty(bulk_totals: np.ndarray, reference_totals: np.ndarray) -> np.ndarray:
    """Down-weight genes whose bulk to reference ratio is far from the median gene's."""
    ratio = bulk_totals / reference_totals
    return np.maximum(1, 10 * np.abs(np.log2(ratio / np.median(ratio))))


def fit_samples(model: Model, bulk: np.ndarray) -> MusicFit:
    """Fit each row of `bulk` (sample, gene) on the genes that it expresses."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return _Batch(model, np.ascontiguousarray(bulk)).fit()


class _Batch:
    """Samples fitted together. A sample's design is (D − shift)·scale, and likewise its y."""

    def __init__(self, model: Model, bulk: np.ndarray) -> None:
        self.model, self.bulk = model, bulk
        self.types = types = len(model.signature)
        self.design = np.vstack([model.signature, np.ones(bulk.shape[1])])
        self.first, self.second = np.tril_indices(types + 1)  # The pairs with the 1 come last.
        self.starts = range(0, bulk.shape[1], _SLAB)
        self.design_pairs = [
            slab[self.first] * slab[self.second]
            for slab in np.split(self.design, self.starts[1:], axis=1)
        ]
        sizes = np.diff([*self.starts, bulk.shape[1]]) * len(bulk)
        slabs = np.split(np.empty(bulk.size), np.cumsum(sizes)[:-1])
        self.weights = [slab.reshape(len(bulk), -1) for slab in slabs]
        self.design_shift, self.bulk_shift = np.zeros((2, len(bulk)))
        self.design_scale, self.bulk_scale = np.ones((2, len(bulk)))
        everyone = np.arange(len(bulk))
        sums = self._cross_products(everyone, None)
        self.genes = sums[:, types, types]
        total = sums[:, -1, types]
        if model.centred:
            self.design_shift = sums[:, types, :types].sum(axis=1) / (types * self.genes)
            self.bulk_shift = total / self.genes
        if model.normalised:
            shifted = self._transformed(sums, everyone)
            squares = np.trace(shifted[:, :types, :types], axis1=1, axis2=2)
            design_sum = shifted[:, types, :types].sum(axis=1)
            self.design_scale = 1 / _deviation(design_sum, squares, types * self.genes)
            self.bulk_scale = 1 / _deviation(sums[:, -1, types], sums[:, -1, -1], self.genes)
        else:
            self.bulk_scale = 100 / total
        self.usable = (self.genes >= max(types, 2)) & np.isfinite(
            self.bulk_scale * self.design_scale
        )
        self.plain = self._transformed(sums, everyone)

    def _cross_products(self, samples: np.ndarray, q: np.ndarray | None) -> np.ndarray:
        """Update the weights, and return each sample's weighted cross-products of [D, 1, y].

        Without q, the weights are 1. With it, those of the 1 are left at 0 unless D is centred.
        """
        model, count, types = self.model, len(samples), self.types
        rows = types + (q is None or model.centred)
        used = rows * (rows + 1) // 2
        if q is not None:
            slopes, squared = q[samples] * self.design_scale[samples, None], q[samples] ** 2
            offset = slopes.sum(axis=1) * self.design_shift[samples]
            offset -= (self.bulk_scale * self.bulk_shift)[samples]
        left_out = -1.0 if model.keeps_zeros else 0.0
        pairs, mixed, squares = np.zeros((count, used)), np.zeros((count, rows)), np.zeros(count)
        buffer = np.empty(2 * count * _SLAB)
        for start, weights, design_pairs in zip(
            self.starts, self.weights, self.design_pairs, strict=True
        ):
            genes = slice(start, start + weights.shape[1])
            w, wy = buffer[: 2 * count * weights.shape[1]].reshape(2, count, -1)
            if q is None:
                weights[:] = w[:] = self.bulk[:, genes] > left_out
                wy = self.bulk[:, genes]
                squares += np.einsum("sg,sg->s", wy, wy)
            else:
                np.matmul(slopes, self.design[:types, genes], out=w)
                np.matmul(squared, model.variance[:, genes], out=wy)
                _reweight(
                    self.bulk, model.penalty, start, samples, offset, self.bulk_scale, left_out,
                    weights, w, wy, squares,
                )  # fmt: skip
            pairs += w @ design_pairs[:used].T
            mixed += wy @ self.design[:rows, genes].T
        products = np.zeros((count, types + 2, types + 2))
        first, second = self.first[:used], self.second[:used]
        products[:, first, second] = products[:, second, first] = pairs
        products[:, -1, :rows] = products[:, :rows, -1] = mixed
        products[:, -1, -1] = squares
        return products

    def _transformed(self, products: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The cross-products once D and y are shifted and scaled."""
        types, change = self.types, np.zeros_like(products)
        change[:, range(types), range(types)] = self.design_scale[samples, None]
        change[:, :types, types] = -(self.design_scale * self.design_shift)[samples, None]
        change[:, types, types] = 1
        change[:, -1, types] = -(self.bulk_scale * self.bulk_shift)[samples]
        change[:, -1, -1] = self.bulk_scale[samples]
        return change @ products @ change.transpose(0, 2, 1)

    def _solve(self, products: np.ndarray) -> np.ndarray:
        types = self.types
        return solve_nonnegative(products[:, :types, :types], products[:, -1, :types])

    def fit(self) -> MusicFit:
        types, count = self.types, len(self.bulk)
        q = np.zeros((count, types))
        q[self.usable] = self._solve(self.plain[self.usable])
        final = self.plain.copy()
        iterations = np.zeros(count, np.int32)
        active = np.flatnonzero(q.any(axis=1) & self.model.reweighted)
        for iteration in range(1, MOST_FITS + 1):
            if not len(active):
                break
            before = q[active]
            final[active] = self._transformed(self._cross_products(active, q), active)
            q[active] = after = self._solve(final[active])
            iterations[active] = iteration
            change = np.abs(_shares(after) - _shares(before)).sum(axis=1)
            settled = (change < self.model.tolerance) & (iteration > 1)
            active = active[~settled & after.any(axis=1)]
        converged = ~np.isin(np.arange(count), active)
        variance = self._nominal_variance(final, q)
        return MusicFit(q, variance, self._r_squared(q), iterations, converged, self.weights)

    def _r_squared(self, q: np.ndarray) -> np.ndarray:
        residual = _residual_form(q)
        total = np.einsum("sk,sk->s", self.plain[:, self.types], residual)
        squares = np.einsum("sk,skl,sl->s", residual, self.plain, residual)
        spread = _deviation(self.plain[:, -1, self.types], self.plain[:, -1, -1], self.genes)
        return 1 - (_deviation(total, squares, self.genes) / spread) ** 2

    def _nominal_variance(self, products: np.ndarray, q: np.ndarray) -> np.ndarray:
        residual = _residual_form(q)
        mean_square = np.einsum("sk,skl,sl->s", residual, products, residual) / self.genes
        gram = np.nan_to_num(products[:, : self.types, : self.types], posinf=0, neginf=0)
        inverse = np.diagonal(np.linalg.pinv(gram, hermitian=True), axis1=1, axis2=2)
        return inverse * (np.maximum(mean_square, 0) / q.sum(axis=1) ** 2)[:, None]


def _residual_form(q: np.ndarray) -> np.ndarray:
    """y − Dq, as coefficients of [D, 1, y]."""
    return np.column_stack([-q, np.zeros(len(q)), np.ones(len(q))])


def _shares(q: np.ndarray) -> np.ndarray:
    return q / q.sum(axis=1, keepdims=True)


def _deviation(total: np.ndarray, squares: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))


@kernel
def _reweight(
    bulk: np.ndarray,
    penalty: np.ndarray,
    start: int,
    samples: np.ndarray,
    offset: np.ndarray,
    bulk_scale: np.ndarray,
    left_out: float,
    weights: np.ndarray,
    fitted: np.ndarray,
    noise: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Update a slab of `weights`, turn `fitted` into w and `noise` into w·y, and add to Σ w·y².

    Genes at or below `left_out` get weight 0. The others get
    w = 1 / ((ν + w·(y − Dq)² + Σ_k q_k² S_k² σ_k) · penalty): the residual is the weighted one.
    """
    stop = start + weights.shape[1]
    slab_penalty = penalty[start:stop]
    for position, sample in enumerate(samples):
        y, w, first, second = (
            bulk[sample, start:stop],
            weights[sample],
            fitted[position],
            noise[position],
        )
        scale, shift, total = bulk_scale[sample], offset[position], 0.0
        for g in range(len(y)):
            residual = y[g] * scale + shift - first[g]
            spread = (NU + second[g] + w[g] * residual * residual) * slab_penalty[g]
            weight = (1.0 if y[g] > left_out else 0.0) / spread
            w[g], first[g], second[g] = weight, weight, weight * y[g]
            total += weight * y[g] * y[g]
        squares[position] += total
