"""Weights that keep samples which are noisy in most genes from making edges."""

import numpy as np

from detrem_dask.networks.calibrated.gene_math import Samples, fit_gene_models, standard_residuals

_LEAST_GENES = 50  # With fewer, a noisy sample cannot be told from an active module.
_ROUNDS = 2


def weigh_samples(panel: np.ndarray, proportions: np.ndarray) -> Samples:
    """From the expression (gene, sample) of some genes spread over the cohort."""
    samples = Samples(proportions, np.ones(len(proportions)))
    for _ in range(_ROUNDS):
        models = fit_gene_models(panel, samples)
        residuals = standard_residuals(panel, samples, models)[models.variance.any(axis=0)]
        if len(residuals) < _LEAST_GENES:
            break
        noise = np.minimum(_without_modules(residuals) ** 2, 100).mean(axis=0) / samples.weight
        # Only an excess beyond sampling error counts.
        usual = np.median(noise) * (1 + 2 * np.sqrt(2 / len(residuals)))
        samples = Samples(proportions, usual / np.maximum(noise, usual))
    return samples


def _without_modules(residuals: np.ndarray) -> np.ndarray:
    """Less their leading components, taken from signs, where no one sample can be a component."""
    signs = np.sign(residuals)
    signs -= signs.mean(axis=1, keepdims=True)
    leading = np.linalg.eigh(signs @ signs.T)[1][:, -max(1, min(10, min(signs.shape) // 25)) :]
    return residuals - leading @ (leading.T @ residuals)
