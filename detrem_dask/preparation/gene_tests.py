"""The stages that test a trait against each gene's expression in each cell type."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.engine import Blocks, Job, gather_blocks, gene_blocks
from detrem_dask.engine.storage import Recipe, of_values
from detrem_dask.errors import InputError
from detrem_dask.preparation.composition_math import log_proportions
from detrem_dask.preparation.covariate_math import centred_basis
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.hidden_factor_math import MOST_FACTORS, HiddenFactors, learn_factors
from detrem_dask.preparation.normalise import Scaled
from detrem_dask.preparation.traits import Trait
from detrem_dask.preparation.type_effect_math import (
    EffectModel,
    Mixture,
    evidence_rows,
    fit_mixture,
    type_effects,
)

logger = logging.getLogger(__name__)

# Hidden factors are learned from an even sample of the best-expressed genes.
_PANEL, _WELL_EXPRESSED, _PANEL_VALUES = 2000, 12_000, 4_000_000
_LEAST_DETECTED = 0.1  # The share of samples in which a gene must be above zero
_LEAST_READS = 1.0  # In the mean sample. With fewer, a test has no power and costs others theirs
_BATCH_VALUES = 2**20  # Samples × types × genes at once, which stay in cache
_LEAST_FREEDOM = 5


@dataclass(frozen=True)
class MixedGenes:
    """Some of a cohort's samples and genes, to be fitted on the samples' proportions."""

    scaled: Scaled
    proportions: np.ndarray
    profile: np.ndarray  # The reference's (cell_type, gene), or zeros
    count: float  # What one read adds in a typical sample. 0 if the values are not counts
    recorded: np.ndarray  # Terms and covariates (sample, any)

    @property
    def fingerprint(self) -> str:
        own = self.scaled.samples, self.scaled.genes, self.scaled.factors
        return of_values(
            self.scaled.cohort.content, *own, self.proportions, self.profile, self.recorded
        )

    @property
    def composition(self) -> np.ndarray:
        """Covariates that take up what a gene's fit on the proportions gets wrong."""
        return np.hstack([self.proportions, log_proportions(self.proportions)])

    def take(self, genes: np.ndarray) -> "MixedGenes":
        scaled = replace(self.scaled, genes=self.scaled.genes[genes])
        return replace(self, scaled=scaled, profile=self.profile[:, genes])

    def fit(self, block: slice) -> tuple[np.ndarray, Mixture]:
        """The block's genes that vary enough to be fitted, and their fit."""
        values = self.scaled.read(block)
        is_usable = (values > 0).mean(axis=1) >= _LEAST_DETECTED
        is_usable &= values.mean(axis=1) > _LEAST_READS * self.count
        genes = np.flatnonzero(is_usable & (np.ptp(values, axis=1) > 0))
        values, profile = np.ascontiguousarray(values[genes].T), self.profile[:, block][:, genes]
        return genes, fit_mixture(values, self.proportions, profile, self.count, self.recorded)


def mixtures_of(
    design: Design,
    factors: np.ndarray,
    rows: np.ndarray,
    recorded: np.ndarray,
    profile: np.ndarray | None = None,
) -> MixedGenes:
    """Of all genes in the samples at `rows`, on the types that those have."""
    cohort, proportions = design.cohort, design.proportions[rows]
    present, genes = proportions.any(axis=0), np.arange(len(cohort.genes))
    profile = np.zeros((len(present), len(genes))) if profile is None else profile
    scaled = Scaled(cohort, design.positions[rows], genes, factors[rows])
    count = cohort.is_integer / float(np.median(factors))
    return MixedGenes(scaled, proportions[:, present], profile[present], count, recorded)


def gene_test_plans(shape: Shape, terms: int) -> list[Blocks]:
    samples, rows = shape.samples, 8 * terms * evidence_rows(shape.types)
    memory = 64 * samples * _panel_size(samples, shape.cohort_genes)
    fixed = 24 * _BATCH_VALUES + 16 * samples * (terms + 1) * (MOST_FACTORS + 4 * shape.types)
    return [
        Blocks("Hidden factors", 8 * samples * MOST_FACTORS, fixed_bytes=memory),
        gene_blocks("Testing genes", shape.genes, 56 * samples + rows, rows, fixed_bytes=fixed),
    ]


def _panel_size(samples: int, genes: int) -> int:
    return min(genes, _PANEL, max(_PANEL_VALUES // samples, _PANEL // 4))


def gene_tests(
    job: Job,
    design: Design,
    factors: np.ndarray,
    trait: Trait,
    genes: np.ndarray,
    profile: np.ndarray,
) -> dict[str, np.ndarray]:
    """As `type_effects`, and the number of `hidden_factors`. NaN where nothing was tested.

    `factors` are the design's size factors, and `genes` are positions in its cohort. `profile` is
    the reference's (cell_type, gene) over all of the cohort's genes.
    """
    recorded = np.hstack([trait.terms, centred_basis(trait.covariates)])
    whole = mixtures_of(design, factors, trait.rows, recorded, profile)
    _check_design(trait, whole)
    terms, donors = trait.terms, trait.donor_numbers
    plans = gene_test_plans(design.shape(len(genes)), terms.shape[1])
    inputs = {"mixtures": whole.fingerprint, "trait": trait.fingerprint}
    learn = partial(_learn, whole.take(_panel(whole)), trait)
    *scores, noise, likeness = gather_blocks(job, Recipe("hidden", {}, inputs), plans[0], learn)
    hidden = HiddenFactors(np.reshape(scores, (-1, len(noise))).T, noise, likeness[0])
    nuisance = trait.nuisance(whole.composition, hidden.scores)
    model = EffectModel(terms, nuisance, donors, hidden.whitening(donors))
    recipe = Recipe("effects", {}, inputs | {"genes": of_values(genes)})
    evidence = gather_blocks(job, recipe, plans[1], partial(_weigh, whole.take(genes), model))
    if not len(tested := np.flatnonzero(np.isfinite(evidence).all(axis=(0, 1)))):
        raise InputError("No gene varies beyond the proportions, so none can be tested.")
    logger.info(
        f"Tested {len(tested):,} genes against {trait.name!r}, allowing for {len(scores)} hidden "
        "factors"
    )
    is_present = design.proportions[trait.rows].any(axis=0)
    results = {"hidden_factors": np.array(len(scores))}
    for name, values in type_effects(evidence[..., tested], whole.proportions.mean(axis=0)).items():
        by_type = [len(is_present)] * (values.ndim == 3)
        results[name] = full = np.full((len(values), *by_type, len(genes)), np.nan, np.float64)
        at: Any = np.ix_(is_present, tested) if by_type else (tested,)
        full[:, *at] = values / (trait.unit if name.endswith(("effect", "error")) else 1)
    return results


def _check_design(trait: Trait, mixtures: MixedGenes) -> None:
    model = trait.model(mixtures.composition)
    if len(trait.rows) < (needed := model.basis.shape[1] + _LEAST_FREEDOM):
        raise InputError(
            f"Testing genes against {trait.name!r} in {mixtures.proportions.shape[1]} cell types "
            f"needs at least {needed} samples, and there are {len(trait.rows)}."
        )
    if np.isnan(model.own).any():
        raise InputError(
            f"In the cohort's samples, {trait.name!r} is confounded with the proportions and the "
            "covariates, or lacks a group. Its effect on genes cannot be told from theirs."
        )


def _panel(mixtures: MixedGenes) -> np.ndarray:
    totals = mixtures.scaled.cohort.gene_totals
    best = np.argsort(-totals, kind="stable")[: min(_WELL_EXPRESSED, np.count_nonzero(totals))]
    size = _panel_size(len(mixtures.proportions), len(best))
    return np.sort(best[np.linspace(0, len(best) - 1, size).round().astype(int)])


def _learn(panel: MixedGenes, trait: Trait, _: slice) -> np.ndarray:
    residuals, nuisance = panel.fit(slice(None))[1].residuals, trait.nuisance(panel.composition)
    hidden = learn_factors(residuals, trait.terms, panel.proportions, nuisance, trait.donor_numbers)
    return np.vstack([hidden.scores.T, hidden.noise, np.full(len(nuisance), hidden.likeness)])


def _weigh(mixtures: MixedGenes, model: EffectModel, block: slice) -> np.ndarray:
    (genes, fit), proportions = mixtures.fit(block), mixtures.proportions
    shape = len(model.own), evidence_rows(proportions.shape[1]), block.stop - block.start
    evidence, size = np.full(shape, np.nan), max(16, _BATCH_VALUES // proportions.size)
    for batch in (slice(start, start + size) for start in range(0, len(genes), size)):
        part = Mixture(*(np.ascontiguousarray(array[:, batch]) for array in vars(fit).values()))
        evidence[..., genes[batch]] = model.evidence(part, proportions)
    return evidence
