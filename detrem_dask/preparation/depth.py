"""Each sample's size factor, from all of the cohort's genes."""

import logging
from functools import partial
from typing import Literal

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.engine import Blocks, Job, gather_blocks, gene_blocks, sample_blocks
from detrem_dask.engine.storage import Recipe
from detrem_dask.errors import InputError
from detrem_dask.numerics.nnls import regress_nonnegative
from detrem_dask.preparation.depth_math import anchor_genes, median_ratios
from detrem_dask.preparation.design import Design, Shape

logger = logging.getLogger(__name__)

Normalisation = Literal["median", "cpm", "none"]

_LEAST_GENES = 2000


def choose_normalisation(cohort: Cohort, asked: Normalisation | Literal["auto"]) -> Normalisation:
    if asked != "auto":
        return asked
    if len(cohort.genes) >= _LEAST_GENES:
        return "median"
    if cohort.is_integer:
        raise InputError(
            f"The cohort holds counts of only {len(cohort.genes):,} genes, and sequencing depth "
            f"cannot be judged from fewer than {_LEAST_GENES:,}. Give the whole matrix and choose "
            "genes with --genes, or pass --normalize cpm or --normalize none."
        )
    logger.info("With fewer than %s genes, the values are taken as given", f"{_LEAST_GENES:,}")
    return "none"


def size_factors(job: Job, design: Design, normalisation: Normalisation) -> np.ndarray:
    """What to divide each sample by."""
    totals = design.cohort.sample_totals[design.positions]
    if normalisation == "none":
        return np.ones(len(totals))
    if normalisation == "cpm":
        return totals / 1e6
    factors = totals * _median_ratios(job, design, totals)
    factors /= np.exp(np.log(factors).mean())
    logger.info("Size factors run from %.2f to %.2f", factors.min(), factors.max())
    return factors


def depth_plans(shape: Shape) -> tuple[Blocks, Blocks]:
    samples, genes = shape.samples, shape.cohort_genes
    return (
        gene_blocks("Expected profiles", genes, 3 * 8 * samples, 8 * shape.types),
        sample_blocks("Size factors", samples, 2 * 8 * genes, 8),
    )


def _median_ratios(job: Job, design: Design, totals: np.ndarray) -> np.ndarray:
    by_gene, by_sample = depth_plans(design.shape(0))
    inputs = {"design": design.fingerprint}
    given = design.cohort, design.positions, totals, design.proportions
    fit = partial(_fit_profiles, *given)
    profiles = gather_blocks(job, Recipe("expected", {}, inputs), by_gene, fit)
    anchors = anchor_genes(profiles, design.proportions)
    compare = partial(_compare, *given, anchors, profiles[:, anchors])
    return gather_blocks(job, Recipe("depth", {}, inputs), by_sample, compare)


def _fit_profiles(
    cohort: Cohort, positions: np.ndarray, totals: np.ndarray, proportions: np.ndarray, genes: slice
) -> np.ndarray:
    return regress_nonnegative(proportions, (cohort.read(positions, genes) / totals[:, None]).T).T


def _compare(
    cohort: Cohort,
    positions: np.ndarray,
    totals: np.ndarray,
    proportions: np.ndarray,
    anchors: np.ndarray,
    profiles: np.ndarray,
    samples: slice,
) -> np.ndarray:
    shares = cohort.read(positions[samples], slice(None))[:, anchors]
    shares /= totals[samples, None]
    return median_ratios(shares, proportions[samples] @ profiles)
