"""Which genes belong to a module, and how strongly each follows it within the module's type.

A gene's effect t is measured in standard deviations of its own noise in the type. Members have
one of a few sizes, and are likelier where the type has more of the gene. Other genes have no
effect, a weak one, or spill: a real module's score also follows things outside its type.
"""

import numpy as np

from detrem_dask.networks.factors.share_math import favour, spill

_SIZES = np.array([0.3, 0.45, 0.7, 1.2, 2.2, 4, 7])
_CENTRES = np.concatenate([_SIZES, -_SIZES])
_WIDTHS = (0.3 * _CENTRES) ** 2  # Variances, with which neighbouring sizes overlap
_WEAK = 0.1**2  # The variance of an effect too small to matter
_WIDE_SHARE, _WIDE_SPILL = 0.1, 6.0  # Spill has heavy tails: this share has so much more variance
_STRAY = 1e-3  # The chance that a gene of other types follows the module strongly
_MARKER_SHARE, _LEAST_MARKERS = 0.3, 10
_ROUNDS = 25
_ADDED = 0.2  # Genes added to every class, so that each stays possible


def find_members(
    t: np.ndarray, error: np.ndarray, share: np.ndarray, abundance: float, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's chance of being a member, with its estimate's sign, and t's posterior mean.

    `share` is the type's share of each gene, and `abundance` its share of all RNA.
    """
    others = np.minimum((1 - share) / max(1 - abundance, 1e-3), 1)
    excess = spill(t / error, share, abundance) * others
    sampling = error**2
    variance = sampling * (1 + excess)
    none = (1 - _WIDE_SHARE) * _normal(t, variance)
    none += _WIDE_SHARE * _normal(t, sampling * (1 + _WIDE_SPILL * excess))
    none += _STRAY * (1 - share) ** 4 * _normal(t, variance + samples * sampling)
    outside = np.column_stack([none, _normal(t, variance + _WEAK)]) + 1e-200
    inside = _normal(t[:, None] - _CENTRES, variance[:, None] + _WIDTHS)
    odds = 0.02 * favour(share[:, None])[:, 0]
    sizes, quiet = np.full(len(_CENTRES), 1 / len(_CENTRES)), np.array([0.9, 0.1])
    for _ in range(_ROUNDS):
        member = odds * (inside @ sizes)
        total = member + outside @ quiet
        sizes = sizes * ((odds / total) @ inside) + _ADDED
        quiet = quiet * ((1 / total) @ outside) + _ADDED
        sizes, quiet = sizes / sizes.sum(), quiet / quiet.sum()
        odds *= ((member / total).sum() + _ADDED) / (odds / (1 + odds)).sum()
    total = odds * (inside @ sizes) + outside @ quiet
    parts = inside * sizes * (odds / total)[:, None] * (_CENTRES * t[:, None] > 0)
    kept = _WIDTHS / (_WIDTHS + variance[:, None])
    mean = (parts * (_CENTRES + kept * (t[:, None] - _CENTRES))).sum(axis=1)
    mean += outside[:, 1] * quiet[1] / total * t * _WEAK / (_WEAK + variance)
    return parts.sum(axis=1), mean


def absorbed(effect: np.ndarray, error: np.ndarray, share: np.ndarray) -> np.ndarray:
    """What a refit of the proportions took from each module's effects (gene, module), per share.

    It takes a little of a module for a change in the type's proportion, so that the type's other
    markers seem to move against the module.
    """
    is_marker = share > _MARKER_SHARE
    if is_marker.sum() < _LEAST_MARKERS:
        return np.zeros(effect.shape[1])
    offset = np.median(effect[is_marker] / share[is_marker, None], axis=0)
    return offset * (offset * (share @ (effect / error) ** 3) < 0)


def _normal(x: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(x * x / variance, 900) / 2) / np.sqrt(variance)
