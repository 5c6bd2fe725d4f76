"""SCAD thresholding (Fan and Li 2001), and the split-half search for its λ.

SCAD is linear between its knots λ, 2λ and 3.7λ. For λ = i/99 each knot is a multiple of 1/990,
so a few sums in 990 bins give every candidate's error exactly, from one pass.
"""

import numpy as np

from detrem_dask.numerics.jit import kernel

A = 3.7
CANDIDATES = np.arange(100) / 99
_BINS = 990
_TIE = 1e-9


@kernel
def threshold_entries(
    correlation: np.ndarray, null_variance: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flat positions, thresholded values and null standard errors of the entries that survive."""
    values, variances = correlation.ravel(), null_variance.ravel()
    count = 0
    for position in range(len(values)):
        count += abs(values[position]) > threshold
    positions = np.empty(count, np.int32)
    kept, errors = np.empty(count, values.dtype), np.empty(count, values.dtype)
    found = 0
    for position in range(len(values) if count else 0):
        size = np.float64(abs(values[position]))
        if size > threshold:
            if size <= 2 * threshold:
                size -= threshold
            elif size <= A * threshold:
                size = ((A - 1) * size - A * threshold) / (A - 2)
            positions[found] = position
            kept[found] = size if values[position] > 0 else -size
            errors[found] = np.sqrt(variances[position])
            found += 1
    return positions, kept, errors


def empty_sums(types: int) -> np.ndarray:
    """(cell_type, half thresholded, bin of |a|, sum): count, Σ|a|, Σa², Σ sign(a)·b and Σab."""
    return np.zeros((types, 2, _BINS + 1, 5))


@kernel
def add_to_sums(first: np.ndarray, second: np.ndarray, sums: np.ndarray) -> None:
    """Add two halves' estimates (cell_type, row, column) of the same pairs."""
    types, rows, columns = first.shape
    sizes, aligned = np.empty(columns), np.empty(columns)
    places, nonzero = np.empty(columns, np.uint32), np.empty(columns + 1, np.uint32)
    for k in range(types):
        for half in range(2):
            own, other = (second[k], first[k]) if half else (first[k], second[k])
            bins = sums[k, half]
            for row in range(rows):
                a, b = own[row], other[row]
                for j in range(columns):
                    sizes[j] = abs(a[j])
                    aligned[j] = b[j] if a[j] > 0 else -b[j]
                    places[j] = np.int32(sizes[j] * _BINS)
                # Zeros add nothing to any error, and would all queue for one bin.
                count = np.uint64(0)
                for j in range(columns):
                    nonzero[count] = j
                    count += np.uint64(a[j] != 0)
                for position in range(count):
                    entry = nonzero[position]
                    size, signed, own_bin = sizes[entry], aligned[entry], bins[places[entry]]
                    own_bin[0] += 1.0
                    own_bin[1] += size
                    own_bin[2] += size * size
                    own_bin[3] += signed
                    own_bin[4] += size * signed


def squared_errors(sums: np.ndarray) -> np.ndarray:
    """Σ(SCAD(a) − b)² as (cell_type, half thresholded, candidate). These add across tiles."""
    below = np.zeros((*sums.shape[:2], _BINS + 2, 5))
    np.cumsum(sums, axis=2, out=below[:, :, 1:])
    steps = np.arange(len(CANDIDATES))
    knots = [np.minimum(multiple * steps, _BINS + 1) for multiple in (10, 20, 37)]
    knots.append(np.full_like(steps, _BINS + 1))
    # |SCAD(a)| = slope·|a| + intercept between two knots.
    pieces: list[tuple[float, np.ndarray | float]] = [
        (1, -CANDIDATES),
        ((A - 1) / (A - 2), -A * CANDIDATES / (A - 2)),
        (1, 0),
    ]
    errors = below[:, ::-1, -1, 2, None]  # Σb²
    for (slope, intercept), start, stop in zip(pieces, knots, knots[1:], strict=False):
        within = below[:, :, stop] - below[:, :, start]
        count, size, square, aligned, product = np.moveaxis(within, -1, 0)
        errors = errors + slope**2 * square + 2 * slope * intercept * size + intercept**2 * count
        errors = errors - 2 * (slope * product + intercept * aligned)
    return errors


def search_errors(upper_triangle: np.ndarray) -> np.ndarray:
    """Frobenius errors (cell_type, candidate) from squares (split, cell_type, half, candidate)."""
    return np.sqrt(2 * np.maximum(upper_triangle, 0)).sum(axis=2).mean(axis=0)


def best_thresholds(errors: np.ndarray) -> np.ndarray:
    """Each type's first minimum."""
    return CANDIDATES[np.argmax(errors <= errors.min(axis=1, keepdims=True) + _TIE, axis=1)]
