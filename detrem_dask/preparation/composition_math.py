"""Tests of cell-type proportions, which sum to 1: when one type grows, all the others shrink.

So each type is tested as its log ratio to the geometric mean of the types that do not change.
Those are taken to be the majority.
"""

import numpy as np

from detrem_dask.numerics.linear_tests import Estimates, LinearModel

_FLOOR = 0.05  # Of a type's mean. Smaller estimates are no more than "about none"
_MOST_FLOORED = 0.25  # A type that is so often about none is too noisy a yardstick
_LEVEL = 0.05  # At which a type leaves the yardstick, shared among the types


def log_proportions(proportions: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(proportions, np.maximum(_FLOOR * proportions.mean(axis=0), 1e-12)))


def composition_tests(proportions: np.ndarray, model: LinearModel) -> Estimates:
    """(term, cell_type), with effects in log2. NaN for a type that no sample has."""
    present = np.flatnonzero(proportions.any(axis=0))
    results = np.full((3, model.own.shape[1], proportions.shape[1]), np.nan)
    if len(present) < 2:
        return Estimates(*results)
    shares = proportions[:, present]
    logs = log_proportions(shares) / np.log(2)
    is_steady = (shares < _FLOOR * shares.mean(axis=0)).mean(axis=0) <= _MOST_FLOORED
    for term in range(model.own.shape[1]):
        start = is_steady.copy() if is_steady.sum() > 1 else np.ones(len(present), bool)
        results[:, term, present] = list(vars(_against_majority(logs, start, model, term)).values())
    return Estimates(*results)


def _against_majority(
    logs: np.ndarray, is_yardstick: np.ndarray, model: LinearModel, term: int
) -> Estimates:
    types, own, majority = len(is_yardstick), model.own[:, [term]], is_yardstick.sum() // 2 + 1
    slopes = (own.T @ logs)[0]
    while True:
        others = is_yardstick[:, None] * (1 - np.eye(types))
        tests = model.test_slope(term, own, logs - logs @ (others / others.sum(axis=0)))
        is_moving = is_yardstick & (tests.p_value < _LEVEL / types)
        if not is_moving.any() or is_yardstick.sum() <= majority:
            return tests
        distance = np.abs(slopes - np.median(slopes[is_yardstick]))
        is_yardstick[np.argmax(np.where(is_moving, distance, -1))] = False
