"""How close an estimated network is to the true one, summed over tiles of gene pairs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh

from detrem_dask.engine import Tiling
from detrem_dask.numerics.scad import CANDIDATES

# One type's correlations for some rows and columns.
Tiles = Callable[[slice, slice], np.ndarray]

# Memory for each pair of the tile in hand.
TILE_BYTES = 48
# Up to this many genes, a full eigendecomposition is quicker than iterating.
_DIRECT_GENES = 256
_NORM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class NetworkScore:
    """Norms are over the whole matrix without its diagonal; counts take each pair once."""

    frobenius: float
    operator: float
    true_norm: float
    true_edges: int
    other_pairs: int
    found: np.ndarray  # True edges with |estimate| above each of CANDIDATES
    false: np.ndarray  # Likewise for the other pairs

    @property
    def tpr(self) -> np.ndarray:
        return self.found / (self.true_edges or np.nan)

    @property
    def fpr(self) -> np.ndarray:
        return self.false / (self.other_pairs or np.nan)

    def summary(self) -> dict[str, float]:
        edges = int(self.found[0] + self.false[0])
        return {
            "frobenius": self.frobenius,
            "relative_error": self.frobenius / (self.true_norm or np.nan),
            "operator": self.operator,
            "tpr": self.tpr[0],
            "fpr": self.fpr[0],
            "false_share": self.false[0] / max(edges, 1),
            "edges": edges,
            "true_edges": self.true_edges,
        }


def score_matrix(estimate: np.ndarray, truth: np.ndarray) -> NetworkScore:
    """Score whole matrices in memory. Only their upper triangles are read."""
    genes = len(truth)
    return score_network(lambda *_: estimate, lambda *_: truth, Tiling(genes, genes), np.inf)


def score_network(estimate: Tiles, truth: Tiles, tiling: Tiling, memory: float) -> NetworkScore:
    """The operator norm takes many passes, so errors are kept, as far as `memory` bytes go."""

    def upper_tiles(index: int) -> list[np.ndarray]:
        rows, columns = tiling.tile(index)
        tiles = [source(rows, columns) for source in (estimate, truth)]
        return [np.triu(tile, 1) for tile in tiles] if rows == columns else tiles

    counts = np.zeros((2, len(CANDIDATES) + 1), np.int64)
    squared_error = squared_truth = 0.0
    true_edges = 0
    kept = {}
    for index in range(len(tiling)):
        estimated, true = upper_tiles(index)
        is_called = estimated != 0
        passed = np.searchsorted(CANDIDATES, np.abs(estimated[is_called]))
        passed += counts.shape[1] * (true[is_called] == 0)
        counts += np.bincount(passed, minlength=counts.size).reshape(counts.shape)
        true_edges += int(np.count_nonzero(true))
        error = np.subtract(estimated, true, dtype=float)
        squared_error += float(np.vdot(error, error))
        squared_truth += float(np.einsum("ij,ij->", true, true, dtype=float))
        sparse_bytes = 12 * np.count_nonzero(error) + 4 * len(error)
        if (needed := min(sparse_bytes, error.nbytes)) <= memory:
            memory -= needed
            is_sparse = needed < error.nbytes and tiling.genes > _DIRECT_GENES
            kept[index] = sp.csr_array(error) if is_sparse else error

    def times_error(vectors: np.ndarray) -> np.ndarray:
        product = np.zeros(vectors.shape)
        for index in range(len(tiling)):
            rows, columns = tiling.tile(index)
            error = kept[index] if index in kept else np.subtract(*upper_tiles(index), dtype=float)
            product[rows] += error @ vectors[columns]
            product[columns] += error.T @ vectors[rows]
        return product

    found, false = np.cumsum(counts[:, :0:-1], axis=1)[:, ::-1]
    return NetworkScore(
        frobenius=np.sqrt(2 * squared_error),
        operator=_largest_eigenvalue(times_error, tiling.genes) if squared_error else 0.0,
        true_norm=np.sqrt(2 * squared_truth),
        true_edges=true_edges,
        other_pairs=tiling.genes * (tiling.genes - 1) // 2 - true_edges,
        found=found,
        false=false,
    )


def _largest_eigenvalue(multiply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """In absolute value, of a symmetric matrix."""
    if size <= _DIRECT_GENES:
        return float(np.abs(np.linalg.eigvalsh(multiply(np.eye(size)))).max())
    operator = LinearOperator((size, size), multiply, dtype=float)
    start = np.random.default_rng(0).normal(size=size)
    # Two, since a largest and a smallest eigenvalue of nearly one size are easily confused.
    ends = eigsh(operator, 2, which="BE", v0=start, tol=_NORM_TOLERANCE, return_eigenvectors=False)
    return float(np.abs(ends).max())
