"""Random halves of a cohort."""

from collections.abc import Sequence

import numpy as np


def random_halves(groups: Sequence[str], count: int, seed: int) -> np.ndarray:
    """For each of `count` splits, whether each sample is in the first half: (split, sample).

    Samples of one group stay together. The halves depend on the groups' names, not their order.
    """
    _, membership, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    generator = np.random.default_rng(seed)
    in_first = np.zeros((count, len(sizes)), bool)
    for split in in_first:
        lead = 0
        for group in generator.permutation(len(sizes)):
            split[group] = lead <= 0
            lead += sizes[group] if split[group] else -sizes[group]
    return in_first[:, membership]
