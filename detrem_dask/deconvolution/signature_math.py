"""Cell-type profiles from a reference's subject × type × gene totals (Wang et al. 2019)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Profiles:
    """Arrays are (cell_type, gene) or (cell_type,)."""

    abundance: np.ndarray  # θ: the mean over subjects of a gene's share of the type's counts
    variance: np.ndarray  # σ: that share's variance over subjects
    cell_size: np.ndarray  # S: the mean over subjects of the counts in a cell
    subjects: np.ndarray  # How many subjects have the type

    @property
    def signature(self) -> np.ndarray:
        """D: the expected counts in one cell."""
        return self.abundance * self.cell_size[:, None]

    def of_sizes(self, sizes: np.ndarray) -> "Profiles":
        """The same signature, as shares of cells that hold these amounts of RNA."""
        ratio = (self.cell_size / sizes)[:, None]
        return Profiles(self.abundance * ratio, self.variance * ratio**2, sizes, self.subjects)


def fit_profiles(subjects: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Profiles:
    """Average over subjects, one at a time.

    Each gives its totals (cell_type, gene), its library sizes over *all* the reference's genes
    (cell_type,), and its numbers of cells (cell_type,).
    """
    seen = mean = squares = size = np.zeros(())
    for totals, library, cells in subjects:
        present = library > 0
        seen = seen + present
        share = totals / np.where(present, library, 1)[:, None]
        deviation = (share - mean) * present[:, None]  # Welford's update
        mean = mean + deviation / np.maximum(seen, 1)[:, None]
        squares = squares + deviation * (share - mean)
        size = size + library / np.maximum(cells, 1)
    variance = squares / np.maximum(seen - 1, 1)[:, None]
    if (seen > 1).any() and (seen == 1).any():
        variance[seen == 1] = (
            _typical_dispersion(mean[seen > 1], variance[seen > 1]) * mean[seen == 1] ** 2
        )
    return Profiles(mean, variance, size / np.maximum(seen, 1), seen.astype(int))


def _typical_dispersion(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each gene's median σ/θ² over the types that express it, or 0 if none does."""
    ratio = np.ma.masked_array(variance / np.where(mean > 0, mean, 1) ** 2, mask=mean <= 0)
    return np.ma.median(ratio, axis=0).filled(0.0)


def most_similar(abundance: np.ndarray, least: float) -> list[tuple[int, int, float]]:
    """Pairs of types whose log profiles correlate above `least`, with that correlation."""
    with np.errstate(invalid="ignore", divide="ignore"):
        similarity = np.atleast_2d(np.corrcoef(np.log1p(1e6 * abundance)))
    pairs = zip(*np.nonzero(np.triu(similarity, 1) > least), strict=True)
    return [(int(a), int(b), float(similarity[a, b])) for a, b in pairs]
