"""How any genes follow the modules that were learned, and their expression without them."""

from dataclasses import dataclass

import numpy as np

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.factors.factor_math import TISSUE, FactorFit, start_fit
from detrem_dask.networks.factors.learning_math import LearnedModules
from detrem_dask.networks.factors.residual_math import FLOOR
from detrem_dask.networks.factors.shrinkage_math import LoadingPrior
from detrem_dask.numerics.donors import repeat_factors

_MISFIT = 0.1  # A tissue-wide effect is taken to be wrong by this share of its size
_SILENT = 0.1  # Of a gene's RNA, and of its level in the type that has most


@dataclass(frozen=True)
class GeneEffects:
    """Each array starts with the gene, and is 0 for one that cannot be modelled.

    An effect is on the logarithm of bulk expression, at the mean composition.
    """

    estimate: np.ndarray  # Unshrunken (gene, module)
    error: np.ndarray  # Its standard error
    explained: np.ndarray  # The variance from the module, over that of the gene's noise
    share: np.ndarray  # Of the gene's expression (gene, cell_type)
    is_silent: np.ndarray  # Whether, given a reference, the type barely has it (gene, cell_type)
    own_noise: np.ndarray  # The effect of one standard deviation of a type's own noise
    freedom: np.ndarray  # The degrees of freedom that the modules took (gene,)


def follow_modules(
    expression: np.ndarray, samples: Samples, modules: LearnedModules, is_inside: np.ndarray
) -> FactorFit:
    """Fit genes that all vary to fixed scores. `is_inside` marks those that gave the scores."""
    fit = start_fit(expression, samples)
    fit.is_inside[:, 0] = is_inside
    fit.add(modules.score, modules.score_variance, modules.shape)
    if len(fit):
        prior = LoadingPrior(modules.shrinkage, modules.spread, np.zeros(len(fit)))
        fit.update_effects(prior)
        for _ in range(2):
            fit.refit_noise(2)
            fit.update_effects(prior)
            fit.update_effects(prior)
    return fit


def gene_effects(fit: FactorFit, modules: LearnedModules, profile: np.ndarray) -> GeneEffects:
    """`profile` is the reference's (gene, cell_type), as in `share_math`."""
    explained, donors = fit.explained(), fit.samples.donor_numbers
    misfit = 1 + _MISFIT**2 * explained[:, modules.home == TISSUE].sum(axis=1, keepdims=True)
    repeats = np.outer(repeat_factors(fit.left, donors), repeat_factors(fit.score, donors))
    abundance, share = fit.samples.proportions.mean(axis=0), fit.shares(profile)
    levels = share / abundance
    is_low = levels < _SILENT * levels.max(axis=1, keepdims=True)
    taken = fit.effect_variance * fit.information / fit.inflation[:, None]
    return GeneEffects(
        estimate=fit.z * np.sqrt(fit.inflation[:, None] / fit.information),
        error=np.sqrt(misfit * (1 + repeats) / fit.known()),
        explained=explained,
        share=share,
        is_silent=is_low & (share < _SILENT) & profile.any(axis=1, keepdims=True),
        own_noise=abundance * np.sqrt(misfit * fit.residuals.variance[:, :-1]),
        freedom=np.minimum(taken, 1).sum(axis=1),
    )


def without_effects(expression: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """`expression` (gene, sample) less `effects` on its logarithm, with each mean as it was."""
    mean = expression.mean(axis=1, keepdims=True)
    cleaned = np.maximum((expression + FLOOR * mean) * np.exp(-effects) - FLOOR * mean, 0)
    return cleaned * (mean / cleaned.mean(axis=1, keepdims=True))
