"""Each gene's loadings on the modules.

A loading is the gene's correlation with the module's score within its type, so two genes
correlate there at λ Σ λ′, where Σ holds the correlations of the type's scores.
"""

from dataclasses import dataclass

import numpy as np

from detrem_dask.networks.factors.effect_math import GeneEffects
from detrem_dask.networks.factors.factor_math import TISSUE
from detrem_dask.networks.factors.learning_math import LearnedModules
from detrem_dask.networks.factors.member_math import absorbed, find_members
from detrem_dask.networks.factors.response_math import own_part
from detrem_dask.networks.factors.share_math import favour

CORE_LOADING = 0.4  # From here a gene is listed in a module: two such correlate at 0.16
_LINK_Z = 4.0  # Two modules' scores correlate if they do so by this many standard errors
_F = np.float32


@dataclass(frozen=True)
class Catalogue:
    """The learned modules, then the types' responses to the tissue-wide ones."""

    source: np.ndarray  # The learned module whose score each has
    home: np.ndarray  # A type's position, or `TISSUE`
    confidence: np.ndarray  # The chance of that home
    links: np.ndarray  # Σ: the clear correlations among the scores of each home (module, module)


@dataclass(frozen=True)
class Loadings:
    """Each array starts with the gene."""

    chance: np.ndarray  # Of being in the module (gene, module)
    loading: np.ndarray  # Posterior mean (gene, module)
    rest: np.ndarray  # The share of its standard deviation that modules leave (gene, cell_type)
    error: np.ndarray  # The standard error of its surest loading (gene, cell_type)
    # What modules of other homes did to its residuals: a pair's variance grows by 1 + d·d′.
    leverage: np.ndarray  # (gene, cell_type)
    # A pair outside modules is the type's, and not tissue-wide, with the odds o·o′.
    odds: np.ndarray  # (gene, cell_type)


def list_modules(modules: LearnedModules) -> Catalogue:
    parents, responding = np.nonzero(modules.responds)
    source = np.append(np.arange(len(modules.home)), parents)
    home = np.append(modules.home, responding)
    confidence = np.append(modules.chance.max(axis=1), np.ones(len(parents)))
    units = modules.score[source] - modules.score[source].mean(axis=1, keepdims=True)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    links = units @ units.T
    links *= (np.abs(links) > _LINK_Z / np.sqrt(modules.worth)) & (home[:, None] == home)
    np.fill_diagonal(links, 1)
    return Catalogue(source, home, confidence, links)


def fit_loadings(effects: GeneEffects, modules: LearnedModules, abundance: np.ndarray) -> Loadings:
    """For all of a network's genes, and the modules of `list_modules`."""
    (genes, types), samples = effects.share.shape, modules.score.shape[1]
    catalogue, used = list_modules(modules), np.flatnonzero(effects.share.any(axis=1))
    chance, loading = np.zeros((2, genes, len(catalogue.home)), _F)
    rest, error, odds = np.ones((3, genes, types), _F)
    for k in np.unique(catalogue.home) if len(used) else ():
        own = np.flatnonzero(catalogue.home == k)
        at = np.ix_(used, own)
        t, errors, chance[at] = _members(
            effects, modules, used, catalogue.source[own], k, abundance
        )
        shared = (t @ catalogue.links[np.ix_(own, own)] * t).sum(axis=1)
        scale = 1 / np.sqrt(1 + np.maximum(shared, 0))
        loading[at] = np.clip(t * scale[:, None], -1, 1)
        if k != TISSUE:
            surest = np.take_along_axis(errors, chance[at].argmax(axis=1)[:, None], 1)[:, 0]
            rest[used, k], error[used, k] = scale, surest * scale
    if len(used):
        prior = modules.lone_pairs[:-1] / max(modules.lone_pairs[-1], 1e-12)
        odds[used] = favour(effects.share[used]) * np.sqrt(prior)
    pulls = effects.explained / np.maximum(modules.precision, 1 + effects.explained)
    leverage = np.sqrt(samples) * pulls @ (modules.home[:, None] != np.arange(types))
    return Loadings(chance, loading, rest, error, leverage.astype(_F), odds)


def _members(
    effects: GeneEffects,
    modules: LearnedModules,
    genes: np.ndarray,
    sources: np.ndarray,
    k: int,
    abundance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one home: t's posterior mean, its error and the chance of membership (gene, module)."""
    at, samples, shares = np.ix_(genes, sources), modules.score.shape[1], effects.share[genes]
    t, errors = effects.estimate[at].astype(float), effects.error[at].astype(float)
    if k == TISSUE:  # It is measured against all else that varies in the tissue.
        others = 1 + effects.explained[np.ix_(genes, modules.home != TISSUE)].sum(axis=1)
        unit, share, usual = errors * np.sqrt(samples * others[:, None]), np.ones(len(genes)), 1.0
    else:
        unit, share, usual = effects.own_noise[genes, k, None], shares[:, k], abundance[k]
    if k != TISSUE and modules.was_refitted:
        t -= np.outer(share, absorbed(t, errors, share) * (modules.home[sources] == k))
    t, errors, chance = t / unit, errors / unit, np.empty(t.shape)
    for j, source in enumerate(sources):
        if modules.home[source] != k:
            t[:, j] *= own_part(modules.response[source], shares, k)
        chance[:, j], t[:, j] = find_members(t[:, j], errors[:, j], share, usual, samples)
    is_expressed = (k == TISSUE) | ~effects.is_silent[genes, k, None]
    return t * is_expressed, errors, chance * is_expressed
