"""Calibration by samples whose cell fractions were measured.

A sample's error is a projection of its markers' residuals. So two samples' errors are alike as
far as their residuals are, besides the error of the mean composition, which all share. Kriging
with that covariance carries the known samples' errors over to the others. It works on square
roots of fractions, whose errors are about as large for rare types as for common ones.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.deconvolution.robust.robust_math import as_shares

# Variances, in units of that of a sample's own error
_SHARED = 2.0  # Of the error that all samples share
_MEASUREMENT = 0.5  # Of what residuals do not show, such as the error in counting cells
_OWN_MARKERS = 0.75  # The part of a type's covariance that comes from its own markers
_LEAST_RATIO = 0.05  # Of a marker to its fit, so that a zero has a logarithm


@dataclass(frozen=True)
class Calibration:
    """Groups are the measured types, each of which is one or more of the reference's."""

    membership: np.ndarray  # (group, cell_type)
    shift: np.ndarray  # Of every sample's square roots (group,)
    slopes: np.ndarray  # Of those on the logs of markers' residuals (group, marker)


def fit_calibration(
    cells: np.ndarray,
    measured: np.ndarray,
    membership: np.ndarray,
    residuals: np.ndarray,
    spread: np.ndarray,
    owner: np.ndarray,
) -> Calibration:
    """Rows are the known samples: their fitted `cells`, `measured` groups and markers' `residuals`.

    `spread` is each marker's variance, and `owner` its type.
    """
    errors = np.sqrt(as_shares(measured)) - np.sqrt(as_shares(cells @ membership.T))
    logs = _logs(residuals)
    energy = np.mean(logs**2, axis=0) / spread
    shift, slopes = np.zeros(len(membership)), np.zeros((len(membership), len(spread)))
    for group, is_own in enumerate(membership[:, owner]):
        # The least energy stands for samples that fit exactly, whose residuals say nothing.
        own, every = (max(total, 1.0) for total in (energy @ is_own, energy.sum()))
        weights = (_OWN_MARKERS * is_own / own + (1 - _OWN_MARKERS) / every) / spread
        covariance = _SHARED + (logs * weights) @ logs.T + _MEASUREMENT * np.eye(len(logs))
        dual = np.linalg.solve(covariance, errors[:, group])
        shift[group], slopes[group] = _SHARED * dual.sum(), dual @ logs * weights
    return Calibration(membership, shift, slopes)


def calibrated(cells: np.ndarray, residuals: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Cell fractions. The groups keep their joint share, and a group's types their ratios."""
    membership, cells = calibration.membership, as_shares(cells)
    groups = cells @ membership.T
    roots = np.sqrt(as_shares(groups)) + calibration.shift + _logs(residuals) @ calibration.slopes.T
    moved = as_shares(np.maximum(roots, 0) ** 2) * groups.sum(axis=1, keepdims=True)
    within = as_shares((cells[:, None, :] + 1e-12) * membership)
    return np.where(membership.any(axis=0), np.einsum("sg,sgk->sk", moved, within), cells)


def _logs(residuals: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(1 + residuals, _LEAST_RATIO))
