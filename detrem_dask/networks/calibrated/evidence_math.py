"""The normal equations for each pair's correlation in each type, for a tile of pairs.

With standard residuals y and loadings w (see `gene_model`), E[y·y′] = Σ_k ρ_k·w_k·w′_k. This is
CSNet's weighted regression, with normal equations A ρ = b. The shape of w across samples is taken
from the nearest of a few prototype genes, so A comes from a table and only b needs products.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.numerics.jit import kernel

PROTOTYPES = 256
STRIP_ROWS = 256
CHUNK_PAIRS = 8192  # Pairs solved at once, to stay in cache


@dataclass(frozen=True)
class GeneFactors:
    """A block of genes, ready for pairs."""

    residual: np.ndarray  # y (gene, sample)
    prototype: np.ndarray  # A position among the prototypes (gene,)
    scale: np.ndarray  # Own w over the prototype's; 0 with no model (cell_type, gene)
    inflation: np.ndarray  # d, where a pair's variance grows by 1 + d·d′ (gene,)


@dataclass(frozen=True)
class Equations:
    """A ρ = b for some rows of a tile, scaled so that b has covariance A if ρ = 0."""

    rows: slice
    columns: slice
    gram: np.ndarray  # A's lower triangle, row by row (entry, pair)
    target: np.ndarray  # b (cell_type, pair)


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


def tile_equations(
    left: GeneFactors, right: GeneFactors, samples: Samples, prototypes: np.ndarray, freedom: float
) -> Iterator[Equations]:
    """All pairs of two blocks; if they are one block, not those far below the diagonal.

    `freedom` is the share of the samples' degrees of freedom that the mean model leaves.
    """
    dtype = left.residual.dtype
    sides = [np.unique(side.prototype, return_inverse=True) for side in (left, right)]
    (_, left_kind), (_, right_kind) = sides
    left_w, right_w = (samples.loadings(prototypes[:, used], dtype) for used, _ in sides)
    types = len(left_w)
    table = np.empty((types * (types + 1) // 2, left_w.shape[1], right_w.shape[1]), dtype)
    for entry, k, m in zip(table, *np.tril_indices(types), strict=True):
        np.matmul(left_w[k] * left_w[m], (right_w[k] * right_w[m]).T, out=entry)
    weighted = right_w.take(right_kind, axis=1)
    del right_w
    weighted *= right.residual
    buffer = np.empty((types, min(STRIP_ROWS, len(left_kind)), len(right_kind)), dtype)
    for start in range(0, len(left_kind), STRIP_ROWS):
        strip = slice(start, start + STRIP_ROWS)
        columns = slice(start if left is right else 0, len(right_kind))
        products = buffer[:, : len(left_kind) - start, columns]
        for cell_type, product in enumerate(products):
            own = left_w[cell_type, left_kind[strip]] * left.residual[strip]
            np.matmul(own, weighted[cell_type, columns].T, out=product)
        _, height, width = products.shape
        column_scale = np.ascontiguousarray(right.scale[:, columns])
        step = max(1, CHUNK_PAIRS // width)
        for first in range(0, height, step):
            rows = slice(start + first, start + min(first + step, height))
            weight = freedom / (1 + np.outer(left.inflation[rows], right.inflation[columns]))
            target = products[:, first : first + step].copy()
            gram = np.empty((len(table), *weight.shape), dtype)
            _fill_equations(
                table,
                left_kind[rows],
                right_kind[columns].astype(np.uint32),
                np.ascontiguousarray(left.scale[:, rows]),
                column_scale,
                weight.astype(dtype),
                gram,
                target,
            )
            yield Equations(rows, columns, gram.reshape(len(gram), -1), target.reshape(types, -1))


@kernel
def _fill_equations(
    table: np.ndarray,
    row_kind: np.ndarray,
    column_kind: np.ndarray,
    row_scale: np.ndarray,
    column_scale: np.ndarray,
    weight: np.ndarray,
    gram: np.ndarray,
    target: np.ndarray,
) -> None:
    """Look up A, and bring A and b from the prototypes' scale to the genes' own."""
    types, rows, columns = target.shape
    for i in range(rows):
        pair_weight = weight[i]
        for k in range(types):
            b, own = target[k, i], column_scale[k]
            for j in range(columns):
                b[j] *= row_scale[k, i] * own[j] * pair_weight[j]
            for m in range(k + 1):
                entry = k * (k + 1) // 2 + m
                a, known, other = gram[entry, i], table[entry, row_kind[i]], column_scale[m]
                scale = row_scale[k, i] * row_scale[m, i]
                for j in range(columns):
                    a[j] = known[column_kind[j]]
                for j in range(columns):
                    a[j] *= scale * own[j] * other[j] * pair_weight[j]
