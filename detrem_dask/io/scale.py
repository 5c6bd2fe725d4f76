"""Whether expression values are finite and on a linear scale."""

import logging
from collections.abc import Callable

import numpy as np

from detrem_dask.errors import InputError

logger = logging.getLogger(__name__)

# No logarithm of expression is larger.
LARGEST_LOG = 32
# Profiles (samples, cells or types) that are enough to judge by
PROFILES = 64
GIVE_COUNTS = "Give counts, CPM or TPM."

_BASES = (2, np.e, 10)
_MANY_GENES = 500
_THOUSANDS = 2000
_WHOLE_GENOME = 8000


def refuse_value(value: float, where: str, name: str, remedy: str) -> InputError:
    """The error for a value that is missing, infinite or negative."""
    if np.isnan(value):
        return InputError(
            f"{name} has no value for {where}. Fill it in, or remove the gene or the sample."
        )
    if np.isinf(value):
        return InputError(f"{name} has an infinite value for {where}. Give counts or TPM.")
    return InputError(
        f"{name} has the negative value {value:g} for {where}, as log-scale or centred data do. "
        f"{remedy}"
    )


class Evidence:
    """The largest value so far and, while that could be a logarithm, the first profiles."""

    def __init__(self) -> None:
        self.largest = 0.0
        self._entries: list[tuple[np.ndarray, ...]] = []

    def wants_profiles(self, largest: float) -> bool:
        self.largest = max(self.largest, float(largest))
        return self.largest <= LARGEST_LOG

    def add(self, profiles: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        self._entries.append((profiles, genes, values))

    def require_linear(self, name: str, remedy: Callable[[], str]) -> None:
        if self.largest > LARGEST_LOG or not self._entries:
            return
        profiles, genes, found = map(np.concatenate, zip(*self._entries, strict=True))
        if (found == np.rint(found)).all():
            return
        values = np.zeros((PROFILES, genes.max() + 1))
        np.add.at(values, (profiles, genes), found)
        if sign := _sign_of_logs(values[values.any(axis=1)]):
            raise InputError(
                f"{name} looks log-scaled: its largest value is {self.largest:.3g}, and {sign}. "
                f"{remedy()} If the values really are linear, add --assume-linear."
            )
        logger.warning(
            f"{name} has no value above {self.largest:.3g}. It is read as linear: check that it "
            "is not log-scaled."
        )


def _sign_of_logs(values: np.ndarray) -> str | None:
    are_multiples = _are_multiples(values)
    for base in _BASES:
        undone = base**values - 1
        if _are_counts(undone + 1, values) or (not are_multiples and _are_multiples(undone)):
            return "undoing a logarithm gives counts"
        if _has_equal_sums(undone) and _unevenness(undone) <= _unevenness(values):
            return "undoing a logarithm gives every sample the same total"
    # Rounded logarithms are multiples too, but of a small step.
    are_rescaled_counts = are_multiples and values[values > 0].min() > 0.1
    if not are_rescaled_counts and _is_spread_like_logs(values[:, values.any(axis=0)]):
        return "its genes vary as logarithms do"
    return None


def _has_equal_sums(values: np.ndarray) -> bool:
    sums = values.sum(axis=1)
    usual = [1, 100, 1e4, 1e6] + [np.median(sums)] * (len(sums) > 2)
    # Among many samples, there is room for the rounding of a logarithm to two decimals.
    tolerance = 4e-3 if len(sums) > 8 else 1e-3
    return any((np.abs(sums - total) < tolerance * total).all() for total in usual)


def _unevenness(values: np.ndarray) -> float:
    sums = values.sum(axis=1)
    return float(np.ptp(sums) / sums.mean())


def _are_counts(undone: np.ndarray, values: np.ndarray) -> bool:
    """Whether these are counts plus 1 or plus ½, judged where rounding leaves that visible."""
    doubled = np.unique(2 * undone[(values != np.rint(values)) & (undone > 1.4) & (undone < 2000)])
    lowest = doubled[:20]
    return len(lowest) >= 5 and bool(np.mean(np.abs(lowest - np.rint(lowest)) < 0.02) >= 0.9)


def _are_multiples(values: np.ndarray) -> bool:
    """Whether each profile is whole multiples of its least value, as rescaled counts are."""
    misses = []
    for profile in values:
        distinct = np.unique(profile[profile > 0])
        ratios = distinct[1:6] / distinct[:1] if len(distinct) else distinct
        misses.extend(np.abs(ratios - np.maximum(np.rint(ratios), 2)).tolist())
    return len(misses) >= 5 and bool(np.mean(np.array(misses) < 0.03) >= 0.8)


def _is_spread_like_logs(values: np.ndarray) -> bool:
    """Linear expression has a few huge genes, and noise that grows with the mean. Logs do not."""
    profiles, genes = values.shape
    largest = values.max()
    tail = 50 if genes >= _THOUSANDS else 15
    if genes < 20 or largest < 2 or largest > tail * values[values > 0].mean():
        return False
    if profiles < 3 or np.mean(values > 0) < 0.5:
        return genes >= _THOUSANDS
    means, noise = values.mean(axis=0), values.std(axis=0, ddof=1)
    chance = 1 / np.sqrt(profiles)
    if means.std() < max(0.2, 1.5 * chance * np.median(noise)):
        return False  # Only simulated genes are all alike.
    if genes >= _WHOLE_GENOME:
        return True
    top = (means >= np.quantile(means, 0.75 if genes >= _THOUSANDS else 0.5)) & (noise > 0)
    if top.sum() < 10 or np.ptp(means[top]) == 0:
        return False
    slope, error = _slope(np.log(means[top]), np.log(noise[top]))
    if genes >= _MANY_GENES:
        return slope + 2 * error < 0.5
    # A few genes with one level of noise are as likely to be a linear simulation.
    is_like_real = noise.std() > 1.5 * chance * noise.mean() and means.std() > 1.5 * np.median(
        noise
    )
    return slope + 4 * error < -0.1 or bool(is_like_real and slope + error < 0.5)


def _slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The least-squares slope and its standard error."""
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    return float(slope), float(np.std(y - slope * x) / np.sqrt(x @ x))
