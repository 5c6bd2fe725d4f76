"""The normal equations for each pair's correlation in each type, for a list of pairs.

With standard residuals y and loadings w (see `gene_math`), E[y·y′] = Σ_k ρ_k·w_k·w′_k. This is
CSNet's weighted regression, with normal equations A ρ = b. The shape of w across samples is taken
from the nearest of a few prototype genes, so A comes from a table and only b needs products.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.numerics.jit import kernel

PROTOTYPES = 256
CHUNK_PAIRS = 8192  # Pairs solved at once, to stay in cache


@dataclass(frozen=True)
class GeneFactors:
    """A block of genes, ready for pairs."""

    weighted: np.ndarray  # y over the square root of the prototype's V (gene, sample)
    prototype: np.ndarray  # A position among the prototypes (gene,)
    scale: np.ndarray  # Own w over the prototype's; 0 with no model (gene, cell_type)
    inflation: np.ndarray  # d, where a pair's variance grows by 1 + d·d′ (gene,)


@dataclass(frozen=True)
class Prototypes:
    """What the equations of all pairs share."""

    table: np.ndarray  # A's lower triangle, row by row (prototype, prototype, entry)
    spread: np.ndarray  # √s (prototype, cell_type)
    inverse_root: np.ndarray  # 1 / √V (prototype, sample)
    mean_share: np.ndarray  # The mean of w² (prototype, cell_type)
    squares: np.ndarray  # P² (cell_type, sample)


def choose_prototypes(variance: np.ndarray, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Prototype variances (component, prototype) by k-means, and each gene's prototype."""
    typical = samples.variance_design.mean(axis=1)
    shares = variance.T * typical
    shares[~shares.any(axis=1)] = 1
    points = np.sqrt(shares / shares.sum(axis=1, keepdims=True))
    # Starting from far-apart genes gives rare types' markers prototypes of their own.
    chosen: list[np.intp] = []
    distance = np.linalg.norm(points - points.mean(axis=0), axis=1)
    while len(chosen) < PROTOTYPES and (distance.any() or not chosen):
        chosen.append(distance.argmax())
        latest = np.linalg.norm(points - points[chosen[-1]], axis=1)
        distance = np.minimum(distance, latest) if len(chosen) > 1 else latest
    centres = points[chosen]
    for _ in range(8):
        nearest = vq(points, centres)[0]
        sizes = np.bincount(nearest, minlength=len(centres))[:, None]
        sums = np.column_stack([np.bincount(nearest, axis, len(centres)) for axis in points.T])
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return (centres**2 / typical).T, nearest


def tabulate(variance: np.ndarray, samples: Samples, dtype: np.dtype) -> Prototypes:
    """From the prototypes' variances (component, prototype)."""
    w = samples.loadings(variance, dtype)
    rows, columns = np.tril_indices(len(w))
    table = np.empty((w.shape[1], w.shape[1], len(rows)), dtype)
    for entry, (k, m) in enumerate(zip(rows, columns, strict=True)):
        both = w[k] * w[m]
        table[:, :, entry] = both @ both.T
    total, squares = variance.T @ samples.variance_design, samples.proportions.T**2
    parts = (
        np.sqrt(variance[:-1].T),
        np.divide(1, np.sqrt(total), out=total, where=total > 0),
        samples.mean_shares(variance).T,
        np.where(squares > 1e-12, squares, 0),  # Less would be subnormal, which is very slow.
    )
    return Prototypes(table, *(np.ascontiguousarray(part, dtype) for part in parts))


def pair_equations(
    left: GeneFactors,
    right: GeneFactors,
    a: np.ndarray,
    b: np.ndarray,
    prototypes: Prototypes,
    freedom: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A (entry, pair) and b (cell_type, pair) for the genes `a` of `left` and `b` of `right`.

    They are scaled so that b has covariance A if ρ = 0. `freedom` is the share of the samples'
    degrees of freedom that the mean model leaves.
    """
    dtype = left.weighted.dtype
    gram = np.empty((prototypes.table.shape[2], len(a)), dtype)
    target = np.empty((len(prototypes.squares), len(a)), dtype)
    weight = (freedom / (1 + left.inflation[a] * right.inflation[b])).astype(dtype)
    _sum_products(left.weighted, right.weighted, a, b, prototypes.squares, target)
    kinds, scales = (left.prototype[a], right.prototype[b]), left.scale[a] * right.scale[b]
    _fill_equations(prototypes.table, prototypes.spread, kinds, scales, weight, gram, target)
    return gram, target


@kernel
def _sum_products(
    left: np.ndarray,
    right: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    """Σ_i P[i,k]² · left[a,i] · right[b,i], for four types in each pass over the samples."""
    types, count = squares.shape
    for p in range(len(a)):
        x, y = left[a[p]], right[b[p]]
        for k in range(0, types, 4):
            k1, k2, k3 = min(k + 1, types - 1), min(k + 2, types - 1), min(k + 3, types - 1)
            h0, h1, h2, h3 = squares[k], squares[k1], squares[k2], squares[k3]
            s0 = s1 = s2 = s3 = left.dtype.type(0)
            for i in range(count):
                product = x[i] * y[i]
                s0 += product * h0[i]
                s1 += product * h1[i]
                s2 += product * h2[i]
                s3 += product * h3[i]
            out[k, p], out[k1, p], out[k2, p], out[k3, p] = s0, s1, s2, s3


@kernel
def _fill_equations(
    table: np.ndarray,
    spread: np.ndarray,
    kinds: tuple[np.ndarray, np.ndarray],
    scales: np.ndarray,
    weight: np.ndarray,
    gram: np.ndarray,
    target: np.ndarray,
) -> None:
    """Look up A, and bring A and b from the prototypes' scale to the genes' own."""
    for p in range(len(weight)):
        first, second, entry = kinds[0][p], kinds[1][p], 0
        for k in range(len(target)):
            own = scales[p, k] * weight[p]
            target[k, p] *= own * spread[first, k] * spread[second, k]
            for m in range(k + 1):
                gram[entry, p] = table[first, second, entry] * own * scales[p, m]
                entry += 1
