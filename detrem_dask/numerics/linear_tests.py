"""Tests of a linear model's terms that hold with repeated donors, small groups and skewed values.

The ordinary t-test fails when a small group varies more than the rest. The sandwich test fails
when a small group happens to miss the long tail of a skewed variable. So both are made, and the
larger p-value counts. The sandwich is by donor, with the correction and the degrees of freedom of
Bell and McCaffrey (2002).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtr

_RANK_TOLERANCE, _LEAST_OWN = 1e-7, 1e-5


@dataclass(frozen=True)
class Estimates:
    """NaN where there is nothing to test."""

    effect: np.ndarray
    standard_error: np.ndarray
    p_value: np.ndarray


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the span of `columns` (sample, any)."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], False)
    return basis[:, sizes > _RANK_TOLERANCE]


def beyond(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What an orthonormal `basis` leaves of `values` (sample, any)."""
    basis = basis.astype(values.dtype, copy=False)
    return values - basis @ (basis.T @ values)


def donor_sums(donors: np.ndarray) -> csr_array:
    """The matrix (donor, sample) that adds up each donor's samples. Donors count from 0."""
    return csr_array((np.ones(len(donors), np.float32), (donors, np.arange(len(donors)))))


def inverse_roots(donors: np.ndarray, block: Callable[[np.ndarray], np.ndarray]) -> csr_array:
    """The block-diagonal M^−½. `block` gives M (donor, m, m) for samples (donor, m)."""
    order, sizes = np.argsort(donors, kind="stable"), np.bincount(donors)
    parts = []
    for size in np.unique(sizes):
        samples = order[sizes[donors[order]] == size].reshape(-1, size)
        values, vectors = np.linalg.eigh(block(samples))
        scales = np.where(values > 1e-6, values, np.inf) ** -0.5
        roots = (vectors * scales[:, None]) @ vectors.transpose(0, 2, 1)
        parts.append([a.ravel() for a in np.broadcast_arrays(roots, *_pairs(samples))])
    entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((entries, (rows, columns)))


def _pairs(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return samples[:, :, None], samples[:, None]


class LinearModel:
    """The tested `terms` and the `nuisance` are (sample, any). The latter holds the intercept."""

    def __init__(self, terms: np.ndarray, nuisance: np.ndarray, donors: np.ndarray) -> None:
        self.basis = basis = orthonormal(np.hstack([nuisance, terms]))
        # For each term, a basis of all else in the model
        self.others = [
            orthonormal(np.hstack([nuisance, np.delete(terms, j, axis=1)]))
            for j in range(terms.shape[1])
        ]
        self.own = np.column_stack(list(map(beyond, self.others, terms.T)))
        is_own = np.linalg.norm(self.own, axis=0) > _LEAST_OWN * np.linalg.norm(terms, axis=0)
        self.own[:, ~is_own] = np.nan  # The rest of the model accounts for these terms.
        self._sums = sums = donor_sums(donors)
        self._raise = inverse_roots(
            donors, lambda at: np.eye(at.shape[1]) - basis[at] @ basis[at].transpose(0, 2, 1)
        )
        raised = (self._raise @ self.own).T
        traces = [_traces(sums @ own**2, sums @ (own[:, None] * basis)) for own in raised]
        self._sandwich_freedom = [first**2 / max(second, 1e-300) for first, second in traces]
        # The residuals' squares, and those of their sums by donor, have these expectations under
        # a variance for samples and one for donors.
        first, second = _traces(np.bincount(donors), sums @ basis)
        self._moments = np.linalg.pinv(
            [[len(donors) - basis.shape[1], first], [first, second]], 1e-9
        )
        self._freedom = first**2 / max(second, 1e-300)

    def test(self, values: np.ndarray) -> Estimates:
        """Each term against each column of `values`, as (term, column)."""
        tests = [self.test_slope(j, own[:, None], values) for j, own in enumerate(self.own.T)]
        return Estimates(*np.stack([list(vars(test).values()) for test in tests], axis=1))

    def test_slope(self, term: int, slopes: np.ndarray, values: np.ndarray) -> Estimates:
        """Each column of `values` on its own column of `slopes`, which stands in for `term`.

        `slopes` must be orthogonal to `others[term]`.
        """
        sums, squares = self._sums, slopes**2
        size = np.maximum(squares.sum(axis=0, dtype=float), 1e-30)
        residuals = beyond(self.others[term], values)
        effect = (slopes * residuals).sum(axis=0, dtype=float) / size
        residuals -= slopes * effect.astype(values.dtype)
        sandwich = _squares(sums @ (slopes * (self._raise.astype(values.dtype) @ residuals)))
        of_samples, of_donors = self._moments @ [_squares(residuals), _squares(sums @ residuals)]
        ordinary = np.maximum(of_samples * size + of_donors * _squares(sums @ slopes), 0)
        # A slope that rests on fewer donors than the term does has fewer degrees of freedom.
        spread = _evenness(sums @ squares) / _evenness(sums @ self.own[:, [term]] ** 2)
        freedom = np.maximum(self._sandwich_freedom[term] * np.minimum(spread, 1), 1)
        is_noise = _squares(residuals) <= _squares(values) * (100 * np.finfo(values.dtype).eps) ** 2
        errors = np.where(is_noise, np.nan, np.sqrt([ordinary, sandwich]) / size)
        t = -np.abs(effect) / np.maximum(errors, 1e-300)
        p_value = 2 * np.maximum(stdtr(self._freedom, t[0]), stdtr(freedom, t[1]))
        return Estimates(effect, errors.max(axis=0), p_value)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("sc,sc->c", values, values).astype(float)


def _evenness(weights: np.ndarray) -> np.ndarray:
    """The number of equal weights that each column is worth."""
    weights = weights.astype(float)
    return weights.sum(axis=0) ** 2 / np.maximum(_squares(weights), 1e-300)


def _traces(diagonal: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """tr M and tr M², for M = diag(`diagonal`) − `rows` `rows`ᵀ."""
    own = (rows**2).sum(axis=1)
    return (diagonal - own).sum(), diagonal @ (diagonal - 2 * own) + ((rows.T @ rows) ** 2).sum()


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, over all entries that are not NaN.

    SciPy has them too, in a module whose import takes longer than most of our tests.
    """
    flat, q = p_values.ravel(), np.full(p_values.size, np.nan)
    order = np.argsort(flat, kind="stable")[: np.count_nonzero(~np.isnan(flat))]
    scaled = flat[order] * len(order) / np.arange(1, len(order) + 1)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q.reshape(p_values.shape)
