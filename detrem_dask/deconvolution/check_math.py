"""Checks of a deconvolution that need no true proportions."""

from collections.abc import Iterable

import numpy as np

from detrem_dask.deconvolution.robust.robust_math import as_shares

SCORE_MARKERS = 50  # For each type
_PSEUDOCOUNT = 0.01  # Of the average marker
_FEWEST_TO_COMPARE = 5
_FAR = 3.5  # Robust standard deviations (Iglewicz and Hoaglin's rule)
_LEAST_DROP = 0.15
POOR_SCORE = 0.2
MUCH_UNEXPLAINED = 0.25  # Complete references leave real samples 0.01 to 0.06 on average.
_FOLDS = 5


def fit_scores(observed: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Pearson's r between the logs of each sample's markers (sample, marker) and their fit."""
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = [
            np.log(v / v.mean(axis=1, keepdims=True) + _PSEUDOCOUNT) for v in (observed, fitted)
        ]
    return _correlations(*logs)


def r_squared(observed: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """1 − var(residual) / var(observed) for each row, with the fit scaled to the row's sum."""
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = observed.sum(axis=1, keepdims=True) / fitted.sum(axis=1, keepdims=True)
        return 1 - (observed - scale * fitted).var(axis=1) / observed.var(axis=1)


def outliers(scores: np.ndarray, unexplained: np.ndarray | float = 0.0) -> np.ndarray:
    """Scores that are missing, poor or far below the cohort's, and much unexplained RNA."""
    least, known = POOR_SCORE, scores[np.isfinite(scores)]
    if len(known) >= _FEWEST_TO_COMPARE:
        middle = np.median(known)
        deviation = 1.4826 * np.median(np.abs(known - middle))
        least = max(least, middle - max(_FAR * deviation, _LEAST_DROP))
    return ~(scores >= least) | (unexplained > MUCH_UNEXPLAINED)


def subject_folds(subjects: int) -> list[np.ndarray]:
    """The positions of each fold's subjects."""
    return [np.arange(fold, subjects, _FOLDS) for fold in range(min(_FOLDS, subjects))]


def pseudobulk(
    subjects: Iterable[np.ndarray], each: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mixtures of each subject's totals (cell_type, gene), and their RNA fractions.

    Fractions are uniform over the simplex of the types that the subject has.
    """
    generator = np.random.default_rng(seed)
    mixtures, fractions = [], []
    for totals in subjects:
        drawn = generator.exponential(size=(each, len(totals))) * totals.any(axis=1)
        fractions.append(as_shares(drawn))
        mixtures.append(fractions[-1] @ as_shares(totals))
    return np.concatenate(mixtures), np.concatenate(fractions)


def accuracy(estimate: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Each type's RMSE, mean error and Pearson's r, over the samples that were fitted."""
    fitted = np.isfinite(estimate).all(axis=1)
    estimate, truth = estimate[fitted], truth[fitted]
    return {
        "rmse": np.sqrt(np.mean((estimate - truth) ** 2, axis=0)),
        "mean_error": np.mean(estimate - truth, axis=0),
        "pearson": _correlations(estimate.T, truth.T),
    }


def _correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row; NaN where one does not vary."""
    a, b = (values - values.mean(axis=1, keepdims=True) for values in (a, b))
    with np.errstate(invalid="ignore", divide="ignore"):
        return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
