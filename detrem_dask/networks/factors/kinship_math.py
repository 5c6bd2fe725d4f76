"""Samples that are copies of one another, or come from one donor, found from their expression."""

import numpy as np

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.factors.residual_math import log_residuals
from detrem_dask.networks.factors.seed_math import components, neighbours, unit_rows, without

_LEAST_GENES = 50  # With fewer, two samples' likeness cannot be told from an active module
_COMPONENTS, _PER_COMPONENT = 10, 15  # Taken out first: at most one for so many genes or samples
_NEIGHBOURS = 6
_SOME = 300  # Samples whose pairs show how alike strangers are


def find_donors(expression: np.ndarray, samples: Samples, donors: np.ndarray) -> np.ndarray:
    """`donors`, numbered from 0, with those joined whose residuals are too alike.

    `expression` is (gene, sample), and every gene varies.
    """
    genes, count = expression.shape
    if genes < _LEAST_GENES:
        return donors
    residuals = log_residuals(expression, samples)
    units = unit_rows(residuals.relative * residuals.inverse_noise(samples))
    axes = components(units, int(np.clip(min(genes, count) // _PER_COMPONENT, 1, _COMPONENTS)))[1]
    profiles = unit_rows(np.ascontiguousarray(without(units, axes).T) * np.float32(count**0.5))
    some = profiles[np.argsort(profiles.max(axis=1), kind="stable")[:: max(1, count // _SOME)]]
    spread = 1.4826 * np.median(np.abs((some @ some.T)[np.triu_indices(len(some), 1)]))
    least = spread * np.sqrt(4 * np.log(count))  # Beyond the likest of all pairs of strangers
    sizes, places = neighbours(profiles, _NEIGHBOURS)
    joined, members = donors.copy(), np.bincount(donors)
    sums = np.zeros((len(members), genes), np.float32)
    np.add.at(sums, donors, profiles)
    rows, ranks = np.nonzero(sizes > least)
    for at in np.argsort(-sizes[rows, ranks], kind="stable"):
        a, b = joined[rows[at]], joined[places[rows[at], ranks[at]]]
        # The mean likeness of two groups must hold up too, or one pair would chain them.
        if a != b and sums[a] @ sums[b] > least * (members[a] * members[b]) ** 0.75:
            joined[joined == b] = a
            sums[a] += sums[b]
            members[a] += members[b]
    return np.unique(joined, return_inverse=True)[1]
