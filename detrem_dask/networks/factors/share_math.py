"""Each type's share of each gene's expression, from the cohort and, if given, the reference."""

import numpy as np
from scipy.special import ndtri

# Of a type's log level around the reference's: platforms differ about this much, gene by gene.
_REFERENCE_SD = 1.0
_FLAT_SD = 2.0  # The same around equal levels, for a gene that no reference has
_REFERENCE_FLOOR = 0.01  # Of the gene's highest level: a zero among few cells proves no more
_LEAST_LEVEL = 1e-6  # Of a type's RNA: a stray read or two say nothing of who expresses a gene
_ROUNDS = 10
# A gene that a type barely expresses can still be in its module, as its share is uncertain.
_LEAST_FAVOUR = 0.03
# Spill is measured on genes of which the type has under this share, and half its usual one.
_DECOY_SHARE, _LEAST_DECOYS = 0.2, 20
_NOISE_CLASSES, _LEAST_IN_CLASS = 5, 100


def fit_shares(
    mean: np.ndarray, information: np.ndarray, profile: np.ndarray, abundance: np.ndarray
) -> np.ndarray:
    """Shares (gene, cell_type) in a sample whose proportions are `abundance`.

    The cohort gives each gene's `mean` in each type, with its `information` matrix. The log
    levels have a normal prior around the reference's `profile`, up to a factor for each gene. A
    row of zeros there is a gene that the reference lacks.
    """
    types = mean.shape[1]
    profile = profile + _LEAST_LEVEL * profile.any(axis=1, keepdims=True)
    top = profile.max(axis=1, keepdims=True)
    centre = np.log(
        np.divide(profile, top, out=np.ones(mean.shape), where=top > 0) + _REFERENCE_FLOOR
    )
    spread = np.where(top > 0, _REFERENCE_SD, _FLAT_SD)
    prior = (np.eye(types) - 1 / types) / spread[..., None] ** 2
    error = np.sqrt(np.linalg.inv(information).diagonal(axis1=1, axis2=2))
    logs = (np.log(np.maximum(mean, 0) + error) + centre) / 2
    logs -= np.log(np.exp(logs) @ abundance / np.maximum(mean @ abundance, 1e-3))[:, None]
    for _ in range(_ROUNDS):
        level = np.exp(logs)
        slope = level * np.matvec(information, mean - level) - np.matvec(prior, logs - centre)
        curvature = information * level[:, :, None] * level[:, None] + prior + 1e-6 * np.eye(types)
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        logs += step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
    parts = np.exp(logs) * abundance
    return parts / parts.sum(axis=1, keepdims=True)


def favour(shares: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """How much likelier than a gene with the `usual` shares each is to show a type's module."""
    usual = shares.mean(axis=0) if usual is None else usual
    return (np.maximum(shares, 0) + _LEAST_FAVOUR) / (usual + _LEAST_FAVOUR)


def spill(z: np.ndarray, share: np.ndarray, abundance: float) -> float:
    """The excess variance of a module's z-scores in genes that a type barely expresses.

    A real module's score also follows things outside its type, and this shows how much.
    """
    decoys = z[share < min(_DECOY_SHARE, abundance / 2)]
    if len(decoys) < _LEAST_DECOYS:
        return 0.0
    return max(float(np.quantile(np.abs(decoys), 0.9) / ndtri(0.95)) ** 2 - 1, 0)


def usual_shares(shares: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """For each gene, the mean shares of genes about as noisy.

    The quietest genes lead every module, and they are mostly the abundant type's.
    """
    usual = np.empty_like(shares)
    classes = int(np.clip(len(shares) // _LEAST_IN_CLASS, 1, _NOISE_CLASSES))
    for genes in np.array_split(np.argsort(noise, kind="stable"), classes):
        usual[genes] = shares[genes].mean(axis=0)
    return usual
