"""A type's edges: those of its modules, joined with the pass over what the modules leave.

A pair that is likelier than not to be an edge of a module is *claimed*, and is judged by that
chance. Every other pair is judged by its residual correlation. Each kind has its own false
discovery rate, so their union has it too.
"""

import math
from collections.abc import Sequence

import numpy as np

from detrem_dask.networks.factors.loading_math import Catalogue, Loadings
from detrem_dask.numerics.jit import kernel

LEAST_EDGE = 0.12  # A weaker correlation is no edge: between the two kinds in `bayes_math`
_CHANCE_Z = 1.6  # Nor is one under so many standard errors, which modules fit in a small cohort
_LEFT_VARIANCE = 0.15**2  # The prior variance of what the modules leave of a pair's correlation
# A module's errors come together, as one wrong gene brings many false edges. So a doubtful pair may
# not ride far on the sure ones: its q-value is at least this share of its chance of being no edge.
_RIDING = 1 / 3
_F = np.float32


class TypeLoadings:
    """Some genes' loadings on one type's modules, ready for pairs."""

    def __init__(self, loadings: Loadings, catalogue: Catalogue, k: int) -> None:
        own = np.flatnonzero(catalogue.home == k)
        links = catalogue.links[np.ix_(own, own)].astype(_F)
        self.confidence = catalogue.confidence[own].astype(_F)
        self.chance = np.ascontiguousarray(loadings.chance[:, own])
        self.loading = np.ascontiguousarray(loadings.loading[:, own])
        self.rest, self.error = loadings.rest[:, k].copy(), loadings.error[:, k].copy()
        self.leverage, self.odds = loadings.leverage[:, k].copy(), loadings.odds[:, k].copy()
        self.linked_loading, self.linked_chance = self.loading @ links, self.chance.copy()
        # Where two modules' scores correlate, so may a gene of each.
        for m, other in np.argwhere(links != np.eye(len(own))):
            close = self.chance[:, other] * self.confidence[other]
            np.maximum(self.linked_chance[:, m], close, out=self.linked_chance[:, m])
        # A bit for each module that a gene is likely in, so that most pairs are passed over.
        bits = np.uint64(1) << (np.arange(len(own), dtype=np.uint64) % np.uint64(64))
        self.bits = np.bitwise_or.reduce((self.chance > 0.5) * bits, axis=1)
        self.linked_bits = np.bitwise_or.reduce((self.linked_chance > 0.5) * bits, axis=1)


class ModulePairs:
    """What one type's modules say of the pairs between two blocks of genes.

    `worth` is the number of independent samples that the cohort is worth.
    """

    def __init__(self, left: TypeLoadings, right: TypeLoadings, worth: float) -> None:
        self.left, self.right, self._worth = left, right, worth

    def inflation(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The factor on the variance of the residual correlations of genes `a` and `b`."""
        return 1 + self.left.leverage[a] * self.right.leverage[b]

    def sharing(self, is_diagonal: bool) -> np.ndarray:
        """The flat places of the pairs that are likely in one module, above any diagonal."""
        left, right = self.left, self.right
        return _sharing(left.bits, left.linked_bits, right.bits, right.linked_bits, is_diagonal)

    def null_chance(
        self, a: np.ndarray, b: np.ndarray, estimate: np.ndarray, error: np.ndarray
    ) -> np.ndarray:
        """That each pair is no edge of a module, given the `estimate` of its residuals."""
        return self._judge(a, b, estimate, error)[2]

    def join(
        self,
        a: np.ndarray,
        b: np.ndarray,
        residual: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
        claim_counts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correlation, its standard error and the q-value of the pairs of genes `a` and `b`.

        `residual` has their residual correlations' estimates, errors, q-values and posterior
        means. `claim_counts` is the histogram of `count_claims` over all tiles.
        """
        left, right = self.left, self.right
        estimate, error, lone_q, mean = residual
        implied, correlation, null_chance, least_q = self._judge(a, b, estimate, error)
        rest = left.rest[a] * right.rest[b]
        lone = implied + rest * mean
        # A residual correlation that only cancels a module's is no edge.
        is_left = lone * np.sign(estimate) > np.minimum(np.abs(mean), LEAST_EDGE) / 2
        lone_q = np.where(is_left, 1 - (1 - lone_q) / (1 + 1 / (left.odds[a] * right.odds[b])), 1)
        claim_q = np.maximum(_claim_q_values(null_chance, claim_counts), least_q)
        is_claimed = (null_chance < 0.5) & (claim_q <= lone_q)
        by_loadings = np.hypot(left.error[a], right.error[b]) * np.sqrt(np.abs(correlation))
        return (
            np.clip(np.where(is_claimed, correlation, lone), -1, 1),
            np.where(is_claimed, by_loadings, error * rest),
            np.where(is_claimed, claim_q, lone_q),
        )

    def _judge(
        self, a: np.ndarray, b: np.ndarray, estimate: np.ndarray, error: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """λ Σ λ′; the correlation if they share a module; the chance of no edge; the least q."""
        left, right = self.left, self.right
        implied, together, doubt = np.zeros((3, len(a)), _F)
        chances = left.chance, left.linked_chance, right.chance, right.linked_chance
        loadings = left.loading, right.linked_loading
        _combine(a, b, chances, loadings, left.confidence, implied, together, doubt)
        kept = _LEFT_VARIANCE / (_LEFT_VARIANCE + error * error)
        correlation = implied / np.maximum(together, _F(0.5))
        correlation += left.rest[a] * right.rest[b] * kept * estimate
        root = math.sqrt(self._worth)
        margin = correlation * np.sign(implied) * root - max(LEAST_EDGE * root, _CHANCE_Z)
        is_large = 1 / (1 + np.exp(np.minimum(-1.702 * margin, 50)))  # Φ, to within 0.01
        null_chance = 1 - together * (1 - doubt) * is_large
        return implied, correlation, null_chance, np.maximum(doubt, _RIDING * null_chance)


def owned_by_others(types: Sequence[ModulePairs], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether a pair shares a module in some type, but none in this one: (cell_type, pair)."""
    is_shared = np.array([own.left.bits[a] & own.right.bits[b] != 0 for own in types])
    return is_shared.any(axis=0) & ~is_shared


def count_claims(null_chance: np.ndarray, bins: int) -> np.ndarray:
    """A histogram over [0, ½)."""
    return np.bincount((null_chance * (2 * bins)).astype(np.intp), minlength=bins)[:bins]


def _claim_q_values(null_chance: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean chance of no edge among the claimed pairs that are at least as sure."""
    centres = (np.arange(len(counts)) + 0.5) / (2 * len(counts))
    means = np.cumsum(counts * centres) / np.maximum(np.cumsum(counts), 1)
    places = np.minimum((null_chance * (2 * len(counts))).astype(np.intp), len(counts) - 1)
    return np.minimum(means[places], null_chance)


@kernel
def _sharing(
    row_bits: np.ndarray,
    row_linked: np.ndarray,
    bits: np.ndarray,
    linked: np.ndarray,
    is_diagonal: bool,
) -> np.ndarray:
    members = np.flatnonzero(linked)
    places, count = np.empty(np.count_nonzero(row_linked) * len(members) + 1, np.int32), 0
    for i in np.flatnonzero(row_linked):
        for j in members[np.searchsorted(members, i + 1) :] if is_diagonal else members:
            places[count] = i * len(bits) + j
            count += ((row_bits[i] & linked[j]) | (row_linked[i] & bits[j])) != 0
    return places[:count]


@kernel
def _combine(
    a: np.ndarray,
    b: np.ndarray,
    chances: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    loadings: tuple[np.ndarray, np.ndarray],
    confidence: np.ndarray,
    implied: np.ndarray,
    together: np.ndarray,
    doubt: np.ndarray,
) -> None:
    """λ Σ λ′, and the chance that the module which best joins a pair has both of its genes.

    The doubt about the type is that of the modules which give the correlation, by their parts.
    """
    (chance_a, linked_a, chance_b, linked_b), (loading_a, loading_b) = chances, loadings
    for p in range(len(a)):
        i, j = a[p], b[p]
        total, size, unsure, best = _F(0), _F(1e-12), _F(0), _F(0)
        for m in range(len(confidence)):
            part = loading_a[i, m] * loading_b[j, m]
            total += part
            size += part * part
            unsure += part * part * (_F(1) - confidence[m])
            best = max(best, chance_a[i, m] * linked_b[j, m], linked_a[i, m] * chance_b[j, m])
        implied[p], together[p], doubt[p] = total, best, unsure / size
