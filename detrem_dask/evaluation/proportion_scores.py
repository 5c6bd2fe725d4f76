"""How close estimated proportions are to true ones, or to stains and marker genes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

MEAN, POOLED = "(mean)", "(pooled)"


def score_proportions(
    estimate: np.ndarray, truth: np.ndarray, cell_types: Sequence[str]
) -> pd.DataFrame:
    """Both are (sample, cell_type). A row for each type, their mean, and all values pooled."""
    by_type = [_agreement(own, true) for own, true in zip(estimate.T, truth.T, strict=True)]
    scores = _with_mean(by_type, cell_types)
    scores.loc[POOLED] = _agreement(estimate.ravel(), truth.ravel())
    return scores.assign(samples=len(estimate))


def score_against_proxies(
    estimate: np.ndarray, measured: np.ndarray, cell_types: Sequence[str]
) -> pd.DataFrame:
    """The DeTREM paper's Figures 3 and 4, for measures in other units. NaN is not measured.

    Zero estimates are counted apart, and `slope` is theirs on the measure scaled to [0, 1].
    """
    rows = []
    for own, proxy in zip(estimate.T, measured.T, strict=True):
        own, proxy = own[~np.isnan(proxy)], proxy[~np.isnan(proxy)]
        scaled = (proxy - proxy.min()) / (np.ptp(proxy) or 1)
        x, y = scaled[own != 0], own[own != 0]
        r = pearson(x, y)
        rows.append(
            {
                "pearson_nonzero": r,
                "slope": r if np.isnan(r) else r * y.std() / x.std(),
                "pearson": pearson(scaled, own),
                "zero_share": np.mean(own == 0),
                "samples": len(own),
            }
        )
    return _with_mean(rows, cell_types)


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    """NaN if either does not vary."""
    return float(np.corrcoef(x, y)[0, 1]) if len(x) and np.ptp(x) and np.ptp(y) else np.nan


def concordance(x: np.ndarray, y: np.ndarray) -> float:
    """Lin's CCC (1989). A constant estimate of a varying truth scores 0."""
    if not (np.ptp(x) or np.ptp(y) or x[0] != y[0]):
        return np.nan
    covariance = np.mean((x - x.mean()) * (y - y.mean()))
    return float(2 * covariance / (x.var() + y.var() + (x.mean() - y.mean()) ** 2))


def _agreement(estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {
        "ccc": concordance(estimate, truth),
        "pearson": pearson(estimate, truth),
        "rmse": float(np.sqrt(np.mean((estimate - truth) ** 2))),
        "zero_share": float(np.mean(estimate == 0)),
    }


def _with_mean(rows: list[dict], cell_types: Sequence[str]) -> pd.DataFrame:
    scores = pd.DataFrame(rows, pd.Index(cell_types, name="cell_type"))
    scores.loc[MEAN] = scores.mean()
    return scores
