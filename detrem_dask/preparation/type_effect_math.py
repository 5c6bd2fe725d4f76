"""A trait's effect on each gene within each cell type.

If a trait t multiplies a gene by exp(βt) in type k, log expression in the tissue moves by about
β·t·c, where c is the type's share of that gene in the sample. Each gene is unchanged, changed in
one type, or changed in all. How often each happens, and by how much, is learned over all genes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from detrem_dask.numerics.linear_tests import LinearModel, beyond, orthonormal, q_values
from detrem_dask.numerics.residuals import row_products

_F = np.float32
_FLOOR = 0.02  # Of a gene's mean, added before the logarithm so that a zero is no outlier
# Of a type's log level around the reference's, or around equal levels where there is none
_REFERENCE_SD, _FLAT_SD = 1.0, 2.0
_REFERENCE_FLOOR = 0.01  # Of the gene's highest level: a zero among few cells proves no more
# Factors that follow the proportions mislead the cohort's evidence on shares, so it counts less.
_TRUST = 0.2
_SHARE_ROUNDS, _FIT_ROUNDS = 5, 2
_SIZES = np.array(
    [0.15, 0.4, 1.0, 2.5, 6.0]
)  # Of effects on log expression, for each unit of a term
# Shares can be far out. So often, a type has at least this share of a gene, whatever they say.
_WRONG, _WRONG_SHARE = 0.25, 0.25
# Errors in shares bend c, so this part of an effect's square is noise when types are told apart.
_MISFIT = 0.015
_MOST_MISFIT = 5.0  # Times the noise, or no cohort would be large enough to tell the types apart
_SILENT = 0.1  # Of the highest type's level. A change in all types is no finding in a silent one
_EM_ROUNDS = 60
_MOST_RIDING = 5  # A result's own chance of error is at most this many times its q-value
_LATITUDE = 5  # How far the learned rates may lower a gene's q-value from Benjamini and Hochberg's
_TISSUE_WEIGHT = 0.7  # The share of a gene's error rate that is spent on its test in the tissue


@dataclass(frozen=True)
class Mixture:
    """Some genes as mixtures of their types' levels, each gene in units of its own mean."""

    levels: np.ndarray  # (cell_type, gene)
    expected: np.ndarray  # With the floor (sample, gene)
    residuals: np.ndarray  # On the log scale (sample, gene)


def fit_mixture(
    values: np.ndarray,
    proportions: np.ndarray,
    profile: np.ndarray,
    least: float,
    recorded: np.ndarray,
) -> Mixture:
    """`values` is (sample, gene), and every gene varies. `least` is one count, or 0.

    `profile` (cell_type, gene) has the reference's levels, and zeros for a gene that it lacks.
    What is `recorded` (sample, any) stays in the residuals, even if it follows the proportions.
    """
    recorded = recorded - recorded.mean(axis=0)
    solver = np.linalg.pinv(beyond(orthonormal(proportions), recorded), rtol=1e-6).astype(_F)
    types, mean = proportions.shape[1], values.mean(axis=0)
    floor = np.maximum(least / mean, _FLOOR).astype(_F)
    logs = np.log(np.maximum(values / mean, 0).astype(_F) + floor)
    p, products = proportions.astype(_F), row_products(proportions).astype(_F)
    top = profile.max(axis=0)
    centre = np.log(
        np.divide(profile, top, np.ones(profile.shape), where=top > 0) + _REFERENCE_FLOOR
    )
    spread = np.where(top > 0, _REFERENCE_SD, _FLAT_SD)
    prior = (np.eye(types) - 1 / types) / spread[:, None, None] ** 2
    position = centre - np.log(proportions.mean(axis=0) @ np.exp(centre))
    for number in range(_SHARE_ROUNDS + _FIT_ROUNDS + 1):
        level = np.exp(position)
        expected = p @ level.astype(_F) + floor
        residuals = logs - np.log(expected)
        if number == _SHARE_ROUNDS:
            levels, mixed = level, expected
        if number == _SHARE_ROUNDS + _FIT_ROUNDS:
            break
        residuals -= recorded.astype(_F) @ (solver @ residuals)
        trust = (_TRUST if number < _SHARE_ROUNDS else 1) / (residuals.var(axis=0) + 1e-4)
        inverse = np.reciprocal(expected)
        slope = (trust * level * (p.T @ (residuals * inverse))).T[..., None]
        slope -= prior @ (position - centre).T[..., None]
        curvature = (trust * (products.T @ inverse**2)).T.reshape(-1, types, types)
        curvature = (
            curvature * level.T[:, :, None] * level.T[:, None] + prior + 1e-4 * np.eye(types)
        )
        step = np.linalg.solve(curvature, slope)[..., 0].T
        position = position + step / np.maximum(np.abs(step).max(axis=0) / 1.5, 1)
    return Mixture(levels, mixed, residuals)


class EffectModel:
    """One trait's design, with the hidden factors among the `nuisance`."""

    def __init__(
        self, terms: np.ndarray, nuisance: np.ndarray, donors: np.ndarray, whitening: csr_array
    ) -> None:
        self.model = LinearModel(whitening @ terms, whitening @ nuisance, donors)
        self.whitening = whitening.astype(_F)
        others = (np.hstack([nuisance, np.delete(terms, j, 1)]) for j in range(terms.shape[1]))
        self.own = np.array(list(map(beyond, map(orthonormal, others), terms.T)), _F)

    def evidence(self, mixture: Mixture, proportions: np.ndarray) -> np.ndarray:
        """(term, `evidence_rows`, gene), as `Evidence` reads it."""
        (count, genes), types = mixture.residuals.shape, proportions.shape[1]
        values, rows = self.whitening @ mixture.residuals, []
        levels = mixture.levels.astype(_F)
        shares = proportions.astype(_F)[:, :, None] * levels / mixture.expected[:, None]
        for term, own in enumerate(self.own):
            slopes = self.whitening @ (own[:, None] * shares.reshape(count, -1))
            slopes = beyond(self.model.others[term], slopes).reshape(count, types, genes)
            slopes = np.concatenate([slopes, slopes.sum(axis=1, keepdims=True)], axis=1)
            score = np.einsum("skg,sg->kg", slopes, values).astype(float)
            size = np.einsum("skg,skg->kg", slopes, slopes).astype(float) + 1e-20
            best = np.argmax(score**2 / size, axis=0)
            strongest = np.take_along_axis(slopes, best[None, None], axis=1)[:, 0]
            overlap = np.einsum("skg,sg->kg", slopes, strongest)
            tissue, test = (
                self.model.test_slope(term, s, values) for s in (slopes[:, -1], strongest)
            )
            # One scale for all hypotheses, at which the strongest has its proper z-score
            z = -ndtri(np.clip(test.p_value, 1e-300, 0.999) / 2)
            error = np.maximum(np.abs(test.effect) / z, test.standard_error)
            precision = 1 / (error**2 * size[best, np.arange(genes)])
            tests = tissue.effect, tissue.standard_error, tissue.p_value, test.p_value
            rows.append(
                np.vstack([*(a * precision for a in (score, size, overlap)), levels, *tests])
            )
        return np.array(rows)


def evidence_rows(types: int) -> int:
    return 3 * (types + 1) + types + 4


def type_effects(evidence: np.ndarray, abundance: np.ndarray) -> dict[str, np.ndarray]:
    """From all tested genes' evidence, for terms of unit size. Effects are in log2.

    Results are (term, cell_type, gene), and (term, gene) for the tissue.
    """
    types = len(abundance)
    ends = np.cumsum([types + 1] * 3 + [types, 1, 1, 1])
    score, size, overlap, levels, effect, error, p_tissue, p_best = np.split(evidence, ends, axis=1)
    shares = levels[0] * abundance[:, None] / (abundance @ levels[0])
    is_expressed = (levels[0] > _SILENT * levels[0].max(axis=0)) | (shares > _SILENT)
    chances = np.array([_chances(*term, shares) for term in zip(score, size, strict=True)])
    chance = chances[:, :-1] + chances[:, -1:] * is_expressed
    p_gene = np.minimum(p_tissue / _TISSUE_WEIGHT, p_best * types / (1 - _TISSUE_WEIGHT))
    # Correlated genes can feign many small effects, so those need support from the p-values.
    q_gene = q_values(np.minimum(p_gene, 1))
    q_gene = np.maximum(q_gene / _LATITUDE, q_gene.min())

    # A type that is not the likelier place is tested on what the strongest hypothesis leaves.
    best = np.argmax(score**2 / size, axis=1, keepdims=True)
    best_score, best_size = (np.take_along_axis(a, best, axis=1) for a in (score, size))
    is_alone = (chance >= np.minimum(chance.max(axis=1, keepdims=True), 0.5)) | (
        best == np.arange(types)[:, None]
    )
    is_in_all = is_alone & (chances[:, -1:] > chances[:, :-1]) & is_expressed
    misfit = 1 + _MISFIT * best_score**2 / best_size
    left_score = (score - overlap * best_score / best_size)[:, :-1] / misfit
    left_size = np.maximum(size - overlap**2 / best_size, 1e-6 * size)[:, :-1] / misfit
    own_score, own_size = (
        np.select([is_in_all, is_alone], [whole[:, -1:], whole[:, :-1]], left)
        for whole, left in ((score, left_score), (size, left_size))
    )
    p_value = 2 * ndtr(-np.abs(own_score) / np.sqrt(own_size))
    # A type moves log expression in the tissue by at most twice its share. More shows a larger one.
    held = np.where(is_in_all, 1, shares + 1e-12)
    unit = held / np.clip(np.abs(own_score / own_size) * held / 2, held, 1 + 1e-9) / np.log(2)
    return {
        "effect": own_score / own_size * unit,
        "standard_error": own_size**-0.5 * unit,
        "p_value": p_value,
        "q_value": np.maximum(np.maximum(_mean_errors(1 - chance), q_gene), p_value),
        "probability": chance,
        "share": np.broadcast_to(shares, chance.shape),
        "tissue_effect": effect[:, 0] / np.log(2),
        "tissue_standard_error": error[:, 0] / np.log(2),
        "tissue_p_value": p_tissue[:, 0],
        "tissue_q_value": q_values(p_tissue[:, 0]),
    }


def _chances(score: np.ndarray, size: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The posterior chance of a change in each type alone, then in all: (hypothesis, gene)."""
    explained = score**2 / size
    most = np.maximum(explained.max(axis=0), 1e-9)
    explained = most - (most - explained) / np.minimum(1 + _MISFIT * most, _MOST_MISFIT)

    def bayes_factors(information: np.ndarray) -> np.ndarray:
        """(size, hypothesis, gene), over exp(`most` / 2)"""
        signal = _SIZES[:, None, None] ** 2 * information
        return np.exp((explained * signal / (1 + signal) - most) / 2) / np.sqrt(1 + signal)

    whole = np.ones((1, shares.shape[1]))
    favour = np.vstack([shares / np.maximum(shares.mean(axis=1, keepdims=True), 1e-9), whole])
    if_wrong = size * np.vstack([np.maximum(_WRONG_SHARE / (shares + 1e-9), 1), whole]) ** 2
    factors = (1 - _WRONG) * favour * bayes_factors(size) + _WRONG * bayes_factors(if_wrong)
    favour, none = (1 - _WRONG) * favour + _WRONG, np.exp(-most / 2)
    homes, sizes = np.full(len(score), 0.1 / len(score)), np.full(len(_SIZES), 1 / len(_SIZES))
    for _ in range(_EM_ROUNDS):
        parts = homes[:, None] * np.tensordot(sizes, factors, 1)
        inverse = 1 / (parts.sum(axis=0) + none + 1e-300)
        # One gene is added to each class, so that a few changes do not rule the others out.
        sizes = sizes * (factors @ inverse @ homes) + 1
        sizes /= sizes.sum()
        homes = (parts @ inverse + 1) / (favour @ (1 / (1 + homes @ favour)) + 10 * len(score))
        # Changes in various single types can pass for changes in all, each of which is many calls.
        homes[-1] = min(homes[-1], homes[:-1].max())
    return parts * inverse


def _mean_errors(errors: np.ndarray) -> np.ndarray:
    """For each chance of error, the mean of those that are no larger."""
    ordered = np.sort(errors, axis=None)
    means = np.cumsum(ordered) / np.arange(1, len(ordered) + 1)
    means = means[np.searchsorted(ordered, errors, "right") - 1]
    return np.maximum(means, errors / _MOST_RIDING).clip(0, 1)
