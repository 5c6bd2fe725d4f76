"""Which columns of numbers are statistics or placeholders, and not samples."""

from itertools import product

import numpy as np

_LEAST_GENES = 20  # Fewer could follow any rule by chance.
_GENES_FOR_SUMMARIES = 40
_SUMMARIES_AT_AN_END = 5
_ALIKE = 0.6  # Samples of one cohort correlate at least this much, on a log scale.
_OTHER_SCALE = 30  # No depth of sequencing differs this much within a cohort.


def not_samples(values: np.ndarray, is_suspect: np.ndarray, is_named: np.ndarray) -> dict[int, str]:
    """Those of the suspect columns of `values` (gene, column) that are no sample, each with why.

    `is_named` marks the columns whose heading speaks of a mean or a sum.
    """
    found: dict[int, str] = {}
    for reason, test in (
        ("has one value throughout", _are_constant),
        ("does not vary over the genes as the samples do", _are_alien),
        ("is computed from the samples", _are_summaries),
        ("is computed from the samples", _are_weighted_sums),
    ):
        left = np.setdiff1d(np.arange(values.shape[1]), list(found))
        if len(left) > 2 and len(values) >= _LEAST_GENES and is_suspect[left].any():
            is_found = test(values[:, left], is_named[left]) & is_suspect[left]
            found |= dict.fromkeys(left[is_found].tolist(), reason)
    return found


def _are_constant(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    """A sample that failed is all zero, and stays."""
    varies = np.ptp(values, axis=0) > 0
    return ~varies & (values[0] != 0) & (varies.sum() > 1)


def _are_alien(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Such as lengths, positions and p-values. A mislabelled or shallow sample is not."""
    sizes = np.abs(values)
    means = sizes.mean(axis=0) + 1e-300
    logs = np.log1p(100 * sizes / means)
    logs = (logs - logs.mean(axis=0)) / (logs.std(axis=0) + 1e-9)
    is_core = np.ones(len(means), bool)
    for _round in range(2):
        consensus = logs[:, is_core].mean(axis=1)
        r = consensus @ logs / (len(logs) * consensus.std() + 1e-9)
        is_core = r >= np.quantile(r, 0.75) - 0.15
    if (usual := np.median(r[is_core])) < _ALIKE or is_core.sum() < 2:
        return np.zeros(len(means), bool)
    # Expression has a few huge genes.
    tails, (medians, upper) = sizes.max(axis=0) / means, np.quantile(sizes, [0.5, 0.75], axis=0)
    scales = means / np.median(means[is_core])
    lacks_tail = (tails > 0) & (tails < np.median(tails[is_core]) / 3)
    is_flat = lacks_tail & ((tails < 4) | (medians > means / 2))
    is_unlike = is_flat | (scales > _OTHER_SCALE) & (upper > _OTHER_SCALE * upper[is_core].max())
    is_unlike |= lacks_tail & (scales < 1 / _OTHER_SCALE) & (values != np.rint(values)).any(axis=0)
    is_alien = (r < usual / 2) & is_unlike
    # Longer genes do get more reads, but a silent gene still has a length.
    silent = sizes[(values[:, is_core] == 0).mean(axis=1) > 0.9]
    if len(silent) >= _LEAST_GENES:
        low, middle = np.quantile(silent, [0.1, 0.5], axis=0)
        is_alien |= (
            (low > 0.01 * means) & (middle < 1.5 * means) & ((sizes == 0).mean(axis=0) < 0.02)
        )
    # A logarithm, or a count of the samples that have a gene, follows them but is flat and small.
    return is_alien & ~is_core | is_flat & (scales < 0.2)


def _are_summaries(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Sums, means, spreads and extremes, at either end of the samples."""
    values = values[np.argsort(values.sum(axis=1))[-_GENES_FOR_SUMMARIES:]]
    count, best = values.shape[1], np.zeros(values.shape[1], bool)
    for before, after in product(range(_SUMMARIES_AT_AN_END + 1), repeat=2):
        if before + after <= best.sum() or count - before - after < 2:
            continue
        inside = values[:, before : count - after]
        outside = np.r_[:before, count - after : count]
        summaries = [inside.sum(axis=1), inside.std(axis=1), inside.std(axis=1, ddof=1)]
        summaries += [spread**2 for spread in summaries[1:]]
        # In a series of exact mixtures, a real sample may be the mean of the others.
        if np.linalg.matrix_rank(inside[:, :3], rtol=1e-4) == 3:
            summaries += [f(inside, axis=1) for f in (np.mean, np.median, np.max, np.min)]
        own, expected = values[:, outside].T[:, None], np.array(summaries)
        # Room for rounding, to whole numbers at worst
        room = np.minimum(0.5, 0.01 * expected) + 1e-5 * expected
        is_summary = (np.abs(own - expected) <= room).all(axis=2).any(axis=1)
        # A copy of the deepest sample equals the maximum.
        is_copy = (own == inside.T).all(axis=2).any(axis=1)
        found = outside[is_summary & ~is_copy & own.any(axis=(1, 2))]
        if len(found) > best.sum():
            best = np.isin(np.arange(count), found)
    return best


def _are_weighted_sums(values: np.ndarray, is_named: np.ndarray) -> np.ndarray:
    """Such as a group's mean. An exact mixture is one too, so it needs a name or to be the odd
    column of fractions among counts."""
    is_whole = (values == np.rint(values)).all(axis=0)
    is_odd = is_named | (~is_whole & (2 * is_whole.sum() > len(is_whole)))
    counts, found = values[:, ~is_odd], np.zeros(len(is_odd), bool)
    if not is_odd.any() or not 2 <= counts.shape[1] <= len(values) / 4:
        return found
    scale = 1 / (np.abs(counts).mean(axis=1, keepdims=True) + 1)
    design, targets = counts * scale, values[:, is_odd] * scale
    weights = np.linalg.lstsq(design, targets)[0]
    error = np.abs(design @ weights - targets).sum(axis=0) / (np.abs(targets).sum(axis=0) + 1e-300)
    found[is_odd] = (error < 0.01) & ((weights > 0.05 * weights.max(axis=0)).sum(axis=0) > 1)
    return found
