"""Pieces of every fit of genes on proportions."""

import numpy as np

_MOST_IN_PAIRS = 3.0  # Standard deviations at which a residual's pull on a pair stops growing
_LEAST_SCALE = 0.8  # Clipped residuals are rescaled by no more, or a few samples would decide again
_BATCH_VALUES = 2**16  # Work on this many values at once stays in cache


def gene_batches(expression: np.ndarray) -> list[slice]:
    size = max(8, _BATCH_VALUES // expression.shape[1])
    return [slice(start, start + size) for start in range(0, len(expression), size)]


def row_products(design: np.ndarray) -> np.ndarray:
    """Each row's outer product, flat, so that `weights @ row_products` holds Gram matrices."""
    return (design[:, :, None] * design[:, None]).reshape(len(design), -1)


def bounded(residuals: np.ndarray) -> np.ndarray:
    """Standard residuals, clipped so that no few samples make an edge, then standardised again."""
    clipped = np.clip(residuals, -_MOST_IN_PAIRS, _MOST_IN_PAIRS)
    clipped -= clipped.mean(axis=1, keepdims=True)
    clipped /= np.maximum(clipped.std(axis=1, keepdims=True), _LEAST_SCALE)
    return clipped
