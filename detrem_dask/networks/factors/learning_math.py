"""Learn a cohort's modules from some genes held in memory.

Rounds add seeds, fit them and drop those without evidence, until nothing new holds. So the data
choose the number of modules.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.factors.factor_math import TISSUE, FactorFit, start_fit
from detrem_dask.networks.factors.placement_math import (
    CORE,
    SURE_Z,
    choose_shapes,
    lone_pair_homes,
    place_modules,
)
from detrem_dask.networks.factors.response_math import fit_response
from detrem_dask.networks.factors.seed_math import NEIGHBOURS, new_scores
from detrem_dask.numerics.donors import repeat_factors

_MOST_MODULES = 120  # Bounds time and memory
_ROUNDS = 6
_ENOUGH_NEW = 0.1  # A round that adds less than this share to the modules is the last
_CLIQUE = 6  # A module's strongest genes, which must correlate with one another
_MOST_MISFIT = 0.35  # Of their covariances' squares. A stretch of a chain has about 0.5.
# A module that is this nearly a change in the types' means is an error in the proportions.
# Among fewer genes than the second number, any module may look so.
_MOST_LIKE_MEANS, _LEAST_FOR_LIKENESS = 0.88, 100


@dataclass(frozen=True)
class LearnedModules:
    """Each array but the last three starts with the module."""

    score: np.ndarray  # (module, sample)
    score_variance: np.ndarray
    shape: np.ndarray  # As in `factor_math`: a type's position, or `TISSUE`
    chance: np.ndarray  # Of each type, then of being tissue-wide (module, home)
    shrinkage: np.ndarray  # As in `LoadingPrior`
    spread: np.ndarray
    precision: np.ndarray  # Of a typical score
    response: np.ndarray  # As in `response_math` (module, home)
    responds: np.ndarray  # Whether the type has a response of its own (module, cell_type)
    lone_pairs: np.ndarray  # The share of the correlated pairs outside modules in each home
    was_refitted: bool  # Whether the proportions were
    worth: float  # The independent samples that the cohort is worth, given its repeated donors

    @property
    def home(self) -> np.ndarray:
        """The likeliest type's position, or `TISSUE`."""
        best = self.chance.argmax(axis=1)
        return np.where(best == self.chance.shape[1] - 1, TISSUE, best)


def most_modules(samples: int, genes: int) -> int:
    return min(_MOST_MODULES, samples // 2, genes // (NEIGHBOURS + 1))


def learn_modules(expression: np.ndarray, samples: Samples, profile: np.ndarray) -> LearnedModules:
    """From `expression` (gene, sample), whose genes all vary, and the reference's `profile`."""
    order = np.argsort(expression.mean(axis=1), kind="stable")  # Whatever the order in a file
    profile, fit = profile[order], start_fit(expression[order], samples)
    del expression  # An eighth of the memory that learning would hold
    count, types = samples.proportions.shape
    _grow(fit, profile, most_modules(count, len(order)))
    chance, response = np.zeros((2, len(fit), types + 1))
    responds, worth = np.zeros((len(fit), types), bool), float(count)
    lone_pairs = np.append(np.full(types, 1 / types), 0)
    if len(fit):
        shares = fit.shares(profile)
        chance = place_modules(fit, shares, profile)
        is_error = _likeness_to_means(fit, shares) > _MOST_LIKE_MEANS
        is_error &= len(order) >= _LEAST_FOR_LIKENESS
        chance[is_error] = np.eye(types + 1)[TISSUE]
        is_wide = chance.argmax(axis=1) == types
        for m in np.flatnonzero(is_wide & ~is_error):
            sampling = fit.inflation / fit.information[:, m]
            response[m], responds[m] = fit_response(fit.z[:, m] * sampling**0.5, sampling, shares)
        if is_wide.any():  # A cohort with no tissue-wide module is taken to have no such pair.
            lone_pairs = lone_pair_homes(fit, shares, chance)
        repeats = repeat_factors(fit.score, samples.donor_numbers)
        worth /= 1 + float(np.mean(repeats**2) * np.mean(fit.inflation - 1))
    prior = fit.prior()
    return LearnedModules(
        score=fit.score,
        score_variance=fit.score_variance,
        shape=fit.shape,
        chance=chance,
        shrinkage=prior.shrinkage,
        spread=prior.spread,
        precision=1 + fit.explained().sum(axis=0),
        response=response,
        responds=responds,
        lone_pairs=lone_pairs,
        was_refitted=samples.was_refitted,
        worth=worth,
    )


def _grow(fit: FactorFit, profile: np.ndarray, most: int) -> None:
    for _ in range(_ROUNDS):
        if (before := len(fit)) == most:
            break
        seeds = new_scores(fit.left, float(fit.inflation.mean()), most - before)
        if not len(seeds):
            break
        fit.add(seeds, np.zeros_like(seeds), np.full(len(seeds), TISSUE))
        fit.sweep(2)
        fit.refit_noise()
        _settle(fit, profile, 2)
        _settle(fit, None, 2)
        if len(fit) <= (1 + _ENOUGH_NEW) * before:
            break
    if len(fit):
        _settle(fit, profile, 6)
        _settle(fit, None, 6)
        fit.sweep(2)


def _settle(fit: FactorFit, profile: np.ndarray | None, sweeps: int) -> None:
    """Sweep, drop the modules that do not hold, and with a `profile` choose the others' shapes."""
    fit.sweep(sweeps)
    sizes = np.count_nonzero(np.abs(fit.z) > SURE_Z, axis=0)
    holds = (fit.evidence() > 0) & (sizes > NEIGHBOURS)
    small = np.flatnonzero(sizes <= CORE)
    for module in small[holds[small]]:
        holds[module] = _is_clique(fit, module, small)
    fit.keep(holds)
    fit.refit_noise()
    if profile is not None and len(fit):
        choose_shapes(fit, fit.shares(profile))


def _is_clique(fit: FactorFit, module: int, small: np.ndarray) -> bool:
    """Whether its strongest genes covary about as it says.

    A stretch of a chain does not, and is left to the pass over pairs.
    """
    genes = np.argsort(-np.abs(fit.z[:, module]), kind="stable")[:_CLIQUE]
    y, own = fit.left[genes] + fit.own_part(small, genes), fit.own_part(np.array([module]), genes)
    upper = np.triu_indices(len(genes), 1)
    # Fitted scores are shrunken, and the true ones have a variance of 1.
    seen, implied = y @ y.T, (own @ own.T)[upper] / np.mean(fit.score[module] ** 2)
    chance = np.outer(seen.diagonal(), seen.diagonal()) * fit.inflation[genes].mean() / y.shape[1]
    misfit = ((seen[upper] - implied) ** 2 - chance[upper]).sum()
    return bool(misfit < _MOST_MISFIT * (implied**2).sum())


def _likeness_to_means(fit: FactorFit, shares: np.ndarray) -> np.ndarray:
    """The share of each module's effects that a change of proportions would give.

    Unless they were refitted, the proportions sum to 1, and so one type's rise is another's fall.
    """
    if not fit.samples.was_refitted:
        shares = shares @ null_space(fit.samples.proportions.mean(axis=0)[None])
    likeness = np.zeros(len(fit))
    for m in range(len(fit)):
        design, z = shares * np.sqrt(fit.information[:, [m]] / fit.inflation[:, None]), fit.z[:, m]
        fitted = design @ np.linalg.lstsq(design, z)[0]
        likeness[m] = fitted @ fitted / max((z * z - 1).sum(), 1)
    return likeness
