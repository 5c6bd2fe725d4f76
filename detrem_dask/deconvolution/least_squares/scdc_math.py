"""SCDC's signature (Dong et al. 2021), which tempers genes that vary between a subject's cells."""

from collections.abc import Iterable

import numpy as np

TOLERANCE = 0.001
_CLAMP = (15, 85)  # Percentiles


def tempered_abundance(
    subjects: Iterable[tuple[np.ndarray, np.ndarray | None, np.ndarray]],
) -> np.ndarray:
    """θ′ (cell_type, gene), over the genes that have counts in some subject.

    Each subject gives its totals and sums of squares (cell_type, gene), the latter if the
    reference has single cells, and its numbers of cells (cell_type,).
    """
    shares = seen = np.zeros(())
    for totals, squares, cells in subjects:
        if squares is not None:
            totals = totals / np.sqrt(_largest_variance(totals, squares, cells[:, None]))
        library = totals.sum(axis=1, keepdims=True)
        shares = shares + totals / np.where(library > 0, library, 1)
        seen = seen + (library > 0)
    return shares / seen


def _largest_variance(totals: np.ndarray, squares: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Over types, clamped. SCDC also divides it by its median, which cancels in θ′."""
    excess = squares - totals**2 / np.maximum(cells, 1)
    varies = (cells > 1) & (excess > 1e-12 * squares)  # Equal cells leave only rounding.
    largest = np.where(varies, excess / np.maximum(cells - 1, 1), 0).max(axis=0)
    if not largest.any():
        return np.ones_like(largest)
    low, high = np.maximum(np.percentile(largest, _CLAMP), largest[largest > 0].min())
    return np.clip(largest, low, high)
