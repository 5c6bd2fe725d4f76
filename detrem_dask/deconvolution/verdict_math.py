"""Whether each type's estimates can be believed, judged from its best markers."""

import numpy as np

from detrem_dask.deconvolution.marker_math import ranked_markers

DETECTED, ABSENT, UNDETECTABLE, UNRELIABLE = "detected", "absent", "undetectable", "unreliable"
# Real cohorts with useful estimates have median scores of 0.5 to 0.9, and a failed one 0.4.
FAILED_SCORE = 0.45
_BEST_MARKERS = 15
_LEAST_LIMIT = 0.002  # Stray reads and contamination hide a type below this share of the RNA.
_USEFUL_LIMIT = 0.05  # A type that is not seen above a higher limit may well be there.
_CLEARLY_UNDER = 0.6  # Of the limit. Closer to it, a rare type and an absent one look alike.
_TRACE = 0.01  # Under a limit this low, the difference no longer matters.
_SEEN_IN = 0.1  # The share of samples that must pass the limit
_CONTRADICTION = 4.0  # Platforms' bias moved the median of real types' markers up to 3 times.


def judge_types(
    abundance: np.ndarray, cohort: np.ndarray, rna: np.ndarray, score: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each type's verdict, and the share at which it would give half of its best markers' RNA.

    `abundance` is θ (cell_type, gene), `cohort` the genes' mean levels, `rna` the fitted samples'
    shares (sample, cell_type) on the reference's platform, and `score` their median fit score.
    """
    ranked = ranked_markers(abundance, _BEST_MARKERS)
    mean, high = rna.mean(axis=0) + 1e-6, np.quantile(rna, 1 - _SEEN_IN, axis=0)
    mixture = mean @ abundance
    bias = np.maximum(cohort, 1e-9 * cohort.mean()) / mixture
    bias /= np.median(bias[np.concatenate(ranked)])
    limits, level = np.ones((2, len(ranked)))  # `level` is the markers' own, over their fit
    for k, genes in enumerate(ranked):
        if len(genes):
            others = np.delete(mean, k)
            background = others @ np.delete(abundance[:, genes], k, axis=0) / (others.sum() or 1)
            limit = np.median(background / (background + abundance[k, genes]))
            limits[k], level[k] = max(limit, _LEAST_LIMIT), np.median(bias[genes])
    seen = high * np.minimum(level, 1) / limits
    # Allow for the standard error of a median, which is large where the platforms differ widely.
    scatter = np.median(np.abs(np.log(bias[np.concatenate(ranked)])))
    most = _CONTRADICTION * np.exp(1.86 * scatter / np.sqrt(_BEST_MARKERS))
    is_overstated = (level < 1 / most) & (mean > _USEFUL_LIMIT)
    is_unreliable = is_overstated | (level > most) | (not score >= FAILED_SCORE)
    is_absent = (limits <= _TRACE) | ((seen < _CLEARLY_UNDER) & (limits <= _USEFUL_LIMIT))
    cases = [is_unreliable, seen >= 1, is_absent]
    return np.select(cases, [UNRELIABLE, DETECTED, ABSENT], UNDETECTABLE), limits
