"""The chosen genes' expression with depth removed, laid out by gene for the stages that follow."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import gene_names
from detrem_dask.engine import Blocks, Job, Stage, StagePlan, gather_blocks, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import InputError
from detrem_dask.labels import Genes
from detrem_dask.numerics.moments import is_constant
from detrem_dask.preparation.cohort_options import CohortCommand
from detrem_dask.preparation.covariate_math import centred_basis, remove_effects
from detrem_dask.preparation.covariates import covariate_columns
from detrem_dask.preparation.depth import (
    Normalisation,
    choose_normalisation,
    depth_plans,
    size_factors,
)
from detrem_dask.preparation.design import Design, Shape

logger = logging.getLogger(__name__)

_GENES_IN_A_CHUNK = 256
_LEAST_READS = 10  # Below this many, a change of expression says little


@dataclass(frozen=True)
class Selection:
    """What to normalise. Making one is cheap, and checks the options."""

    design: Design
    normalisation: Normalisation
    genes: np.ndarray  # Positions in the cohort, before the filters
    min_expression: float | None = None
    min_samples: int | None = None
    top_genes: int | None = None
    covariates: np.ndarray | None = None  # (sample, covariate)
    groups: np.ndarray | None = None  # One side of a contrast, which adjusting must leave alone
    kept: np.ndarray | None = None  # Genes to use whatever the list and the filters say

    @property
    def inputs(self) -> dict[str, str | None]:
        """For a result's recipe, by the option that gives each."""
        design = self.design
        return {
            "bulk": design.cohort.content,
            "proportions": of_values(design.positions, design.cell_types, design.proportions),
            "genes": of_values(self.genes),
            "samples": of_values(self.adjustment, design.donors, self.groups),
        }

    @property
    def least_samples(self) -> int:
        """In how many samples a gene must be above `min_expression`."""
        if self.min_expression is None and self.min_samples is None:
            return 0
        return self.min_samples or (len(self.design.positions) + 1) // 2

    @property
    def is_filtered(self) -> bool:
        return self.least_samples > 0 or (self.top_genes or len(self.genes)) < len(self.genes)

    @property
    def shape(self) -> Shape:
        """With the genes whose totals could pass the filter, even at the shallowest depth."""
        cohort = self.design.cohort
        depths = cohort.sample_totals[self.design.positions]
        unit = {"none": depths.min(), "cpm": 1e6}.get(self.normalisation, depths.max())
        needed = (self.min_expression or 0) * self.least_samples * depths.min() / unit
        genes = min(int((cohort.gene_totals[self.genes] >= needed).sum()), self.top_genes or 10**9)
        return self.design.shape(max(2, genes) + (0 if self.kept is None else len(self.kept)))

    def plans(self) -> list[StagePlan]:
        plans: list[StagePlan] = [*depth_plans(self.shape)] * (self.normalisation == "median")
        return [
            *plans,
            *[_screening_plan(self)] * self.is_filtered,
            normalising_plan(self.shape, self.covariates),
        ]

    @property
    def adjustment(self) -> str | None:
        return None if self.covariates is None else of_values(self.covariates, self.groups)


@dataclass(frozen=True)
class Expression:
    """`store` holds `expression(gene, sample)`, over the design's samples."""

    store: Store
    design: Design
    genes: np.ndarray  # Positions in the cohort
    selection: Selection
    size_factors: np.ndarray
    covariates: int  # Degrees of freedom that adjusting took

    @property
    def shape(self) -> Shape:
        return self.design.shape(len(self.genes))

    @property
    def labels(self) -> Genes:
        whole = self.design.cohort.genes
        others = whole.take(np.setdiff1d(np.arange(len(whole)), self.genes).tolist())
        left_out = list(dict.fromkeys([*others.ids, *gene_names(others)]))
        return replace(whole.take(self.genes), left_out=left_out)


@dataclass(frozen=True)
class Scaled:
    """Some of a cohort's samples and genes, with depth removed. Cheap to send."""

    cohort: Cohort
    samples: np.ndarray
    genes: np.ndarray
    factors: np.ndarray

    def read(self, block: slice) -> np.ndarray:
        """(gene, sample)"""
        values = np.ascontiguousarray(self.cohort.read(self.samples, self.genes[block]).T)
        # Size factors would lend a constant gene their own variation.
        return np.divide(values, self.factors, out=values, where=~is_constant(values)[:, None])


def select_expression(
    design: Design, options: CohortCommand, groups: np.ndarray | None = None
) -> Selection:
    genes = listed_genes(options.genes, options, design.cohort.genes, "the cohort")
    if len(genes) < 2:
        raise InputError("The cohort has only one gene.")
    return Selection(
        design,
        choose_normalisation(design.cohort, options.normalize),
        genes,
        covariates=covariate_columns(design, options.adjust or (), groups),
        groups=groups,
        min_expression=options.min_expression,
        min_samples=options.min_samples,
        top_genes=options.top_genes,
    )


def normalising_plan(shape: Shape, covariates: np.ndarray | None = None) -> Blocks:
    # The covariates' basis is found by an SVD, and each gene's Jacobian is as large.
    adjusting = 0 if covariates is None else 7 * covariates.nbytes + 25_000_000
    row = 8 * shape.samples
    return gene_blocks("Normalising", shape.genes, 4 * row, row, fixed_bytes=adjusting)


def normalise(job: Job, selection: Selection, factors: np.ndarray | None = None) -> Expression:
    """`factors` are the selection's size factors, if they are known already."""
    design = selection.design
    if factors is None:
        factors = size_factors(job, design, selection.normalisation)
    genes = _filtered(job, selection, factors) if selection.is_filtered else selection.genes
    if selection.kept is not None:
        genes = np.concatenate([genes, np.setdiff1d(selection.kept, genes)])
    inputs = {
        "design": design.fingerprint,
        "genes": of_values(genes),
        "adjust": selection.adjustment,
    }
    recipe = Recipe("normalised", {"normalize": selection.normalisation}, inputs)
    stage = Stage(job, recipe, normalising_plan(design.shape(len(genes)), selection.covariates))
    dims, chunks = ("gene", "sample"), {"gene": _GENES_IN_A_CHUNK}
    variable = Variable(dims, "Normalised", chunks=chunks, compressed=False)
    stage.begin({"sample": len(factors)}, {"expression": variable})
    mixture, basis = design.proportions, np.empty((len(factors), 0))
    if (groups := selection.groups) is not None:
        mixture = np.hstack([mixture * groups[:, None], mixture * ~groups[:, None]])
    if selection.covariates is not None:
        basis = centred_basis(selection.covariates)
    scaled = Scaled(design.cohort, design.positions, genes, factors)
    stage.map_blocks(partial(_normalise_block, scaled, mixture, basis))
    return Expression(stage.seal(), design, genes, selection, factors, basis.shape[1])


def _normalise_block(
    scaled: Scaled, mixture: np.ndarray, basis: np.ndarray, block: slice
) -> dict[str, np.ndarray]:
    values = scaled.read(block)
    if basis.size:
        remove_effects(values, mixture, basis)
    return {"expression": values}


def _screening_plan(selection: Selection) -> Blocks:
    samples = len(selection.design.positions)
    return gene_blocks("Screening genes", len(selection.genes), 4 * 8 * samples, 16)


def _filtered(job: Job, selection: Selection, factors: np.ndarray) -> np.ndarray:
    design, genes, least = selection.design, selection.genes, selection.least_samples
    level = selection.min_expression or 0.0
    settings = {"normalize": selection.normalisation, "min_expression": level}
    recipe = Recipe("screen", settings, {"design": design.fingerprint, "genes": of_values(genes)})
    scaled = Scaled(design.cohort, design.positions, genes, factors)
    depth = np.mean(design.cohort.sample_totals[design.positions] / factors)
    # What one read adds to a normalised value, on average
    read = float(np.mean(1 / factors)) if design.cohort.is_integer else 0.0
    screen = partial(_screen_block, scaled, level, max(depth / 1e6, _LEAST_READS * read), read)
    above, spread = gather_blocks(job, recipe, _screening_plan(selection), screen)
    kept = np.flatnonzero(above >= least)
    if len(kept) < 2:
        raise InputError(
            f"Only {len(kept)} genes are above {level:g} in at least {least} of {len(factors)} "
            "samples. Lower --min-expression or --min-samples."
        )
    kept = kept[np.sort(np.argsort(-spread[kept], kind="stable")[: selection.top_genes])]
    logger.info(f"Keeping {len(kept):,} of {len(genes):,} genes")
    return genes[kept]


def _screen_block(
    scaled: Scaled, level: float, floor: float, read: float, block: slice
) -> np.ndarray:
    """Each gene's samples above the level, and its variation beyond counting noise.

    That is the variance of log(x + floor), less what Poisson noise gives it. The floor, of at
    least 1 count per million, keeps barely expressed genes from leading.
    """
    values = scaled.read(block)
    above, mean = (values > level).sum(axis=1), values.mean(axis=1)
    values += floor
    spread = np.log(values, out=values).var(axis=1) - read * mean / (mean + floor) ** 2
    return np.stack([above, spread])
