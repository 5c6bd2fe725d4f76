"""Which type a module belongs to: by who expresses its genes, and how it follows composition.

A module is placed as a whole, on its strongest genes. Both kinds of evidence are log likelihood
ratios of each type against the whole tissue.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from detrem_dask.networks.factors.factor_math import TISSUE, FactorFit, score_cost
from detrem_dask.networks.factors.seed_math import neighbours, unit_rows
from detrem_dask.networks.factors.share_math import favour, spill, usual_shares

CORE = 30  # Real loadings are dense, and a module's weaker genes say little of its type
SURE_Z = 4.0
_LEAST_OF_HUBS = 0.1  # Of the fifth gene's z-score: anything weaker is not of the core
# A type's module moves a gene in proportion to the type's share of it. Shares are estimates, so
# the fit is tried with these powers of them.
_POWERS = np.array([0.25, 0.5, 1], np.float32)
_MOST_OF_A_GENE = 3.0  # Its pull on the log likelihood ratio, for its share may be badly wrong
# In choosing a shape, uncapped evidence from composition grows only as its logarithm beyond this.
_SOFT_LIMIT = 10.0
_TEMPER = 0.8  # A module's genes share some of their misfit, so they are not independent witnesses
_SPILL_SDS = 1.645  # Nine in ten of the genes that a type lacks follow a module less
# Tissue-wide modules are classes of genes, such as ribosomal ones, which may lean to a rare type.
# Up to this share, a lean is as likely without the module being that type's.
_LEANING = 0.25
_ONE_WAY = 0.8  # The mean sign of a missing type's core, which allows a stray gene in ten
# A type cannot have a module whose median gene it expresses at under this share of the tissue's
# level in the reference. Its proportion may follow cells that the reference lacks.
_LOW_LEVEL = 0.5
_LEAST_WITNESSES = 3  # With fewer genes, one that the reference measured badly would decide.
_ROUNDS = 5
_PRIOR_MODULES = 0.5  # Added to each type's count of modules
_MOST_LONE_PAIRS = 100
_F = np.float32


def core_genes(fit: FactorFit, module: int) -> np.ndarray:
    size = np.abs(fit.z[:, module])
    best = np.argsort(-size, kind="stable")[:CORE]
    least = max(SURE_Z, _LEAST_OF_HUBS * size[best[:5]].min())
    return best[: max(np.count_nonzero(size[best] > least), 3)]


def choose_shapes(fit: FactorFit, shares: np.ndarray) -> None:
    """Give a module the shape of its likeliest type, if that fits better than the tissue's."""
    log_favour = np.log(favour(shares, usual_shares(shares, fit.noise)))
    changes = []
    for m in range(len(fit)):
        core = core_genes(fit, m)
        shapes = fit.weights[1, core] * fit.gains[:, None]
        shapes[TISSUE] = fit.weights[0, core]
        y = fit.left[core] + fit.own_part(np.array([m]), core)
        by_gene, score, variance = _fit_shapes(y, shapes, fit.effect[core, m])
        total = by_gene.sum(axis=1) - score_cost(score, variance)
        gain, expressed = _TEMPER * (total[:-1] - total[-1]), log_favour[core].sum(axis=0)
        best = int(np.argmax(expressed + _SOFT_LIMIT * np.arcsinh(gain / _SOFT_LIMIT)))
        shape = best if min(gain[best], gain[best] + expressed[best]) > 0 else TISSUE
        if shape != fit.shape[m]:
            changes.append((m, shape, score[shape], variance[shape]))
    for m, *change in changes:
        fit.shape[m], fit.score[m], fit.score_variance[m] = change
    if changes:
        fit.restate()
        fit.update_effects()


def place_modules(fit: FactorFit, shares: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """The chance (module, home) of each type, and last of being tissue-wide.

    `profile` is the reference's. If it has most genes, only they say who expresses a module: the
    cohort's word on others, such as mitochondrial genes, is the module's own doing.
    """
    is_known = profile.sum(axis=1) > 0
    is_witness = is_known | (is_known.mean() < 0.5)
    usual, abundance = usual_shares(shares, fit.noise), fit.samples.proportions.mean(axis=0)
    capped = np.minimum(shares, _LEANING)
    usual_capped = usual_shares(capped, fit.noise)
    evidence = np.zeros((len(fit), shares.shape[1] + 1))
    for m in range(len(fit)):
        core = core_genes(fit, m)
        evidence[m] = _composition_evidence(fit, shares, m, core)
        # If genes that a type lacks follow the module a third as strongly as its core does, a
        # share of a third says nothing.
        excess = [spill(fit.z[:, m], *own) for own in zip(shares.T, abundance, strict=True)]
        discount = _SPILL_SDS * np.sqrt(excess) / np.median(np.abs(fit.z[core, m]))
        genes = core[is_witness[core]]
        evidence[m, :-1] += np.log(favour(shares[genes] - discount, usual[genes])).sum(axis=0)
        leaning = np.log(favour(capped[genes], usual_capped[genes])).sum(axis=0)
        leaning *= abundance < _LEANING
        # Tissue-wide is any of three: plain, leaning, or a missing type, whose genes rise as one.
        is_one_way = abs(np.sign(fit.z[core, m]).mean()) >= _ONE_WAY
        ways = [0, logsumexp(leaning, b=1 / len(leaning)), evidence[m, -1]]
        evidence[m, -1] = logsumexp(ways, b=[1 / 2, 1 / 2, is_one_way / 2])
        if len(known := profile[core[is_known[core]]]) >= _LEAST_WITNESSES:
            levels = np.median(known / (known @ abundance)[:, None], axis=0)
            evidence[m, :-1][levels < _LOW_LEVEL] = -np.inf
    if shares.shape[1] == 1:  # The one type is the tissue.
        evidence[:, -1] = -np.inf
    return _posterior(evidence, np.full(evidence.shape[1], _PRIOR_MODULES))[0]


def lone_pair_homes(fit: FactorFit, shares: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The share of correlated pairs outside modules that has each home.

    It is learned from the strongest such pairs, starting from the modules' own `chance`.
    """
    types, units = shares.shape[1], unit_rows(fit.left)
    genes, count = units.shape
    sizes, places = (part[:, 1] for part in neighbours(units, 2))
    least = np.sqrt(4 * np.log(genes) * fit.inflation.mean() / count)
    first = np.flatnonzero((sizes > least) & (places[places] == np.arange(genes)))
    first = first[first < places[first]]
    first = first[np.argsort(-sizes[first], kind="stable")[:_MOST_LONE_PAIRS]]
    log_favour, evidence = np.log(favour(shares)), np.zeros((len(first), types + 1))
    for row, gene in zip(evidence, first, strict=True):
        pair = np.array([gene, places[gene]])
        shapes = np.concatenate([_shapes(fit, shares, pair)[:-1], np.ones((1, 2, count))])
        weights = (shapes * fit.weights[0, pair]).prod(axis=1)
        products = weights @ np.clip(fit.left[pair], -3, 3).prod(axis=0)
        row[:] = products**2 / (weights**2).sum(axis=1) / (2 * fit.inflation[pair].mean())
        row[:-1] += log_favour[pair].sum(axis=0)
    usual = chance.sum(axis=0) + _PRIOR_MODULES
    return _posterior(evidence, _PRIOR_MODULES * usual / usual.sum())[1]


def _shapes(fit: FactorFit, shares: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Each type's share of some genes in each sample, over its usual one (shape, gene, sample).

    The last is that of a type which the proportions lack.
    """
    return fit.gains[:, None] / (shares[genes].astype(_F) @ fit.gains[:-1] + _F(1e-6)) + _F(1e-3)


def _composition_evidence(
    fit: FactorFit, shares: np.ndarray, module: int, core: np.ndarray
) -> np.ndarray:
    """For each of `_shapes`, against the same effect in every sample."""
    y, inflation = fit.left[core] + fit.own_part(np.array([module]), core), fit.inflation[core]
    relative = _shapes(fit, shares, core)
    shapes = np.concatenate([*(relative**power for power in _POWERS), np.ones_like(relative[:1])])
    shapes *= fit.weights[0, core]
    by_gene, score, variance = _fit_shapes(y, shapes, fit.effect[core, module])
    # The genes share the cost of the scores, so that capping favours no shape.
    by_gene -= score_cost(score, variance)[:, None] / len(core)
    gain = np.clip((by_gene[:-1] - by_gene[-1]) / inflation, -_MOST_OF_A_GENE, _MOST_OF_A_GENE)
    gain = gain.sum(axis=1)
    return logsumexp(_TEMPER * gain.reshape(len(_POWERS), -1), axis=0, b=1 / len(_POWERS))


def _fit_shapes(
    y: np.ndarray, shapes: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One factor under each of `shapes` (shape, gene, sample), by EM.

    Returns each gene's gain in log likelihood, and the scores with their variances.
    """
    products, squares = shapes * y, shapes * shapes
    updated = np.tile(start, (len(shapes), 1))
    for _ in range(_ROUNDS):
        effect = updated
        variance = 1 / (1 + np.vecmat(effect**2, squares))
        score = np.vecmat(effect, products) * variance
        second = score**2 + variance
        sums, information = np.matvec(products, score), np.matvec(squares, second) + _F(1e-20)
        updated = sums / information * np.sqrt(second.mean(axis=1, keepdims=True))
    return effect * sums - effect**2 * information / 2, score, variance


def _posterior(evidence: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chance of each home, and the homes' shares, which are fitted by EM."""
    counts = np.ones(len(added))
    for _ in range(30):
        chance = softmax(evidence + np.log(counts), axis=1)
        counts = chance.sum(axis=0) + added
    return chance, counts / counts.sum()
