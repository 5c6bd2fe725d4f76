"""Gene sets against random ones that are matched for expression and for a type's share."""

import numpy as np
from scipy.sparse import csr_array

from detrem_dask.numerics.jit import kernel

# Quantiles of the type's share. The few genes that a type dominates make most of its edges.
_SHARE_CUTS = (0.4, 0.7, 0.87, 0.96)
_LEVELS, _LEAST_IN_STRATUM = 4, 50
# Random sets for each type: so many in all, and so many behind each p-value.
_DRAWS, _POOL, _LEAST_DRAWS = 50_000, 5000, 10
_TAIL = 50  # The highest random values, whose spread extends the null beyond the last of them
# One more gene in a clique adds 0.7 to the root of its edges, and is several times less likely.
_LEAST_TAIL_SCALE = 0.4
_PRESERVATION_DRAWS, _LEAST_STAND_INS = 1000, 10


def matched_strata(level: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each gene's class, numbered from 0."""
    cuts = [cut for cut in _SHARE_CUTS if min(cut, 1 - cut) * len(share) >= _LEAST_IN_STRATUM]
    classes = np.searchsorted(np.quantile(share, cuts), share) * _LEVELS
    for genes in [np.flatnonzero(classes == own) for own in np.unique(classes)]:
        parts = int(np.clip(len(genes) // _LEAST_IN_STRATUM, 1, _LEVELS))
        bounds = np.quantile(level[genes], np.arange(1, parts) / parts)
        classes[genes] += np.searchsorted(bounds, level[genes])
    return np.unique(classes, return_inverse=True)[1]


def upper_tail(observed: np.ndarray, null: np.ndarray, least_scale: float = 1e-9) -> np.ndarray:
    """p-values from random values. Beyond the highest of them, an exponential tail goes on."""
    null = np.sort(null)
    reached = len(null) - np.searchsorted(null, observed - 1e-9)
    scale = max(null[-_TAIL:].mean() - null[-_TAIL], least_scale)
    beyond = np.clip((observed - null[-1]) / scale, 0, 600)
    return (1 + reached) / (1 + len(null)) * np.exp(-beyond)


class EdgeBits:
    """One type's edges, with a bit for each pair."""

    def __init__(self, strata: np.ndarray) -> None:
        self._strata, classes = strata, strata.max() + 1
        self._bits = np.zeros((len(strata), len(strata) // 64 + 1), np.uint64)
        self._is_linked = np.zeros(len(strata), bool)
        self._between = np.zeros((classes, classes))

    def add(self, a: np.ndarray, b: np.ndarray) -> None:
        """Edges with a < b."""
        a, b = (side.astype(np.int64) for side in (a, b))
        _mark(a, b, self._strata, self._bits, self._is_linked, self._between)

    def test(self, sets: csr_array, seed: int) -> np.ndarray:
        """Each set's edges, the number expected of a matched random set, and its p-value.

        Sets that expect about as many edges share their random sets, on a scale that evens out
        what differences remain. So thousands of sets cost little more than a few.
        """
        strata, count = self._strata, sets.shape[0]
        sizes = np.bincount(strata)
        held = sets @ np.eye(len(sizes))[strata]
        pairs = held * (held - 1) / np.maximum(sizes * (sizes - 1), 1) - (held / sizes) ** 2
        expected = (held / sizes @ self._between * held / sizes).sum(axis=1)
        expected = np.maximum(expected + pairs @ self._between.diagonal(), 0)
        draws = int(np.clip(-(-_DRAWS // count), _LEAST_DRAWS, _POOL))
        members = sets.indptr.astype(np.int64), sets.indices.astype(np.int64)
        classes = strata, np.argsort(strata, kind="stable"), np.cumsum([0, *sizes])
        edges = np.zeros((count, draws + 1))
        _count(*members, *classes, self._bits, self._is_linked, seed, edges)
        scores, p_value = np.sqrt(edges) - np.sqrt(expected)[:, None], np.ones(count)
        for pool in np.array_split(np.argsort(expected, kind="stable"), count * draws // _POOL):
            p_value[pool] = upper_tail(scores[pool, 0], scores[pool, 1:].ravel(), _LEAST_TAIL_SCALE)
        return np.array([edges[:, 0], expected, np.where(edges[:, 0] > 0, p_value, 1)])


@kernel
def _mark(
    a: np.ndarray,
    b: np.ndarray,
    strata: np.ndarray,
    bits: np.ndarray,
    is_linked: np.ndarray,
    between: np.ndarray,
) -> None:
    for edge in range(len(a)):
        i, j = a[edge], b[edge]
        bits[i, j >> 6] |= np.uint64(1) << np.uint64(j & 63)
        is_linked[i] = is_linked[j] = True
        between[strata[i], strata[j]] += 1


@kernel
def _count(
    ends: np.ndarray,
    members: np.ndarray,
    strata: np.ndarray,
    pool: np.ndarray,
    starts: np.ndarray,
    bits: np.ndarray,
    is_linked: np.ndarray,
    seed: int,
    edges: np.ndarray,
) -> None:
    """The edges within each set, then within random ones. `pool` lists the genes by stratum."""
    mask, words = np.zeros(bits.shape[1], np.uint64), np.zeros(bits.shape[1], np.int64)
    chosen, state = np.zeros(len(strata), np.int64), np.uint64(seed)
    for own in range(len(edges)):
        for draw in range(edges.shape[1]):
            size, free = 0, starts[:-1].copy()
            for gene in members[ends[own] : ends[own + 1]]:
                if draw:  # One step of a Fisher-Yates shuffle, on Knuth's 64-bit generator
                    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                    stratum = strata[gene]
                    first, left = free[stratum], starts[stratum + 1] - free[stratum]
                    pick = first + (np.int64(state >> np.uint64(33)) * left >> 31)
                    gene = pool[pick]
                    pool[pick], pool[first], free[stratum] = pool[first], gene, first + 1
                if is_linked[gene]:
                    chosen[size], size = gene, size + 1
                    mask[gene >> 6] |= np.uint64(1) << np.uint64(gene & 63)
            used = 0
            for word in range(len(mask) - 1, -1, -1):
                if mask[word]:
                    words[used], used = word, used + 1
            total = 0
            for gene in chosen[:size]:
                for word in words[:used]:
                    if word < gene >> 6:
                        break
                    shared = bits[gene, word] & mask[word]
                    while shared:
                        shared, total = shared & (shared - np.uint64(1)), total + 1
            edges[own, draw], mask[:] = total, 0


def preservation(
    within: np.ndarray,
    signs: np.ndarray,
    strata: np.ndarray,
    background: np.ndarray,
    background_strata: np.ndarray,
    generator: np.random.Generator,
) -> tuple[float, float, float, float]:
    """A module's mean correlation, signed as in the first cohort; that of random sets; z; and p.

    `within` and `background` are the correlations of its genes and of others. A stratum of −1
    marks one of the others that must not be drawn.
    """
    size, allowed = len(signs), np.flatnonzero(background_strata >= 0)
    if size < 3 or len(allowed) < _LEAST_STAND_INS:
        return np.nan, np.nan, np.nan, np.nan
    picks = np.empty((_PRESERVATION_DRAWS, size), np.int32)
    for stratum in np.unique(strata):
        alike, places = np.flatnonzero(background_strata == stratum), strata == stratum
        alike = alike if len(alike) >= max(_LEAST_STAND_INS, 2 * places.sum()) else allowed
        picks[:, places] = generator.choice(alike, (len(picks), places.sum()))
    a, b = np.triu_indices(size, 1)
    products = (signs[a] * signs[b]).astype(np.float32)
    is_pair = picks[:, a] != picks[:, b]
    values = background.ravel()[picks[:, a] * len(background) + picks[:, b]] * is_pair
    null = (values @ products) / np.maximum(is_pair.sum(axis=1), 1)
    observed = float(within[a, b] @ products) / len(a)
    z = (observed - null.mean()) / max(null.std(), 1e-9)
    return observed, null.mean(), z, float(upper_tail(np.array(observed), null))
