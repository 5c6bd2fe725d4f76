"""Donors that the user did not name.

Expression shows some of a cohort's repeats, and seldom all. Those it shows point to the sheet's
columns that belong to a donor, such as age and post-mortem interval, and these give the rest.
"""

import logging

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from detrem_dask.errors import some

logger = logging.getLogger(__name__)

_LEAST_PAIRS, _BY_CHANCE = 5, 0.02  # A few pairs of strangers, for each sample, are alike anyway.
_AGREEMENT = 0.5  # Of the way from chance to always. Some of the alike pairs are strangers.
_MOST_EACH = 10  # Samples of the mean donor. Columns that leave more describe groups, not donors.


def complete_donors(alike: np.ndarray, sheet: pd.DataFrame) -> np.ndarray:
    """`alike` has a number for each sample, shared by those whose expression is alike."""
    count, first = len(alike), _first_of_each(alike)
    repeats = np.flatnonzero(first != np.arange(count))
    if len(repeats) < max(_LEAST_PAIRS, _BY_CHANCE * count):
        return first
    columns = {}
    for name, values in sheet.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        chance = ((np.bincount(codes) / count) ** 2).sum()
        if (codes[repeats] == codes[first[repeats]]).mean() > chance + _AGREEMENT * (1 - chance):
            columns[name] = codes
    same = np.unique(
        np.column_stack([np.zeros(count), *columns.values()]), axis=0, return_inverse=True
    )[1]
    if _MOST_EACH * (same.max() + 1) < count:
        logger.warning(
            "Some samples are so alike that they probably share a donor, and count as one donor's. "
            "Other repeats may be missed, which gives false hits. Name the donors with --donor-key."
        )
        return first
    ends = np.tile(np.arange(count), 2), np.concatenate([first, _first_of_each(same)])
    donors, labels = connected_components(
        csr_array((np.ones(2 * count), ends), (count, count)), directed=False
    )
    logger.warning(
        f"Samples that are alike in expression also agree in {some(columns, 8)}. So those that "
        f"agree in all of these count as one donor's too, which leaves {donors:,} donors. To name "
        "the donors yourself, give --donor-key."
    )
    return labels


def _first_of_each(labels: np.ndarray) -> np.ndarray:
    _, first, places = np.unique(labels, return_index=True, return_inverse=True)
    return first[places]
