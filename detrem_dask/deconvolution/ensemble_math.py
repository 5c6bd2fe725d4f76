"""One set of proportions from those of several references, whose types may differ.

A reference tells the ratios among the types that it has. Arrays hold NaN for the others.
"""

import numpy as np

_STEPS = 200
# A fit whose markers have as much signal as noise errs by about this much in a fraction.
_UNIT_ERROR = 0.1
_BEST_SCORE = 0.99  # Fits are not told apart above it.
_COMPARED_MARKERS = 20


def reference_weights(scores: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Inverse squared errors that sum to 1, from each reference's median fit score.

    `fractions` are (reference, sample, cell_type). The types that a reference lacks add half of
    their share to its error, since it counts some of their RNA as its own types'.
    """
    explained = np.clip(np.nan_to_num(scores), 0.01, _BEST_SCORE) ** 2
    noise = (_UNIT_ERROR * (1 - explained) / explained) ** 2
    _, covered = joined(fractions, 1 / noise)
    weights = 1 / (noise + np.nanmean((1 - covered) / 2, axis=1) ** 2)
    return weights / weights.sum()


def joined(fractions: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fractions (sample, cell_type), and the share (reference, sample) that each one's types hold.

    They are the weighted mean of the references' fractions, each scaled to that share.
    """
    has = np.isfinite(fractions)
    covered = np.ones(fractions.shape[:2])
    for _ in range(_STEPS):
        mean = np.nan_to_num(weighted_mean(fractions * covered[..., None], weights))
        with np.errstate(invalid="ignore"):  # For a sample that no reference fits
            mean /= mean.sum(axis=1, keepdims=True)
        before, covered = covered, np.where(has.any(axis=2), (has * mean).sum(axis=2), np.nan)
        if not (np.abs(covered - before) > 1e-12).any():
            break
    return mean, covered


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the first axis, of the values that are not NaN."""
    with np.errstate(invalid="ignore"):
        return np.tensordot(weights, np.nan_to_num(values), 1) / np.tensordot(
            weights, np.isfinite(values), 1
        )


def likeness(own: np.ndarray, other: np.ndarray) -> float:
    """How far a type of one reference has the markers of a type of another: near 1 if fully.

    Each is θ (cell_type, gene), with that type first and then the types that both references have.
    """
    ours, theirs = (
        np.log((side[0] + added) / (side[1:].max(axis=0) + added))
        for side, added in ((own, 0.1 * own.mean()), (other, 0.1 * other.mean()))
    )
    markers = np.argsort(-ours, kind="stable")[:_COMPARED_MARKERS]
    return float(theirs[markers].mean() / max(ours[markers].mean(), 1e-9))


def borrowed_profile(
    profile: np.ndarray, common_there: np.ndarray, common_here: np.ndarray
) -> np.ndarray:
    """Another reference's type on this one's platform, by the types (cell_type, gene) of both.

    Genes that the other lacks are NaN there, and get the common types' mean.
    """
    there, here = common_there.mean(axis=0), common_here.mean(axis=0)
    added = 0.1 * np.nanmean(there)
    return np.where(np.isnan(there), here, here * (profile + added) / (there + added))
