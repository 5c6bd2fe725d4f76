"""The stages that follow a network's modules in a cohort: its residuals, then the scores."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from detrem_dask.engine import Blocks, Job, Stage, StagePlan, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.findings.listed_modules import ListedModules
from detrem_dask.io.matching import match_genes
from detrem_dask.labels import Genes
from detrem_dask.numerics.linear_tests import beyond, orthonormal
from detrem_dask.numerics.residuals import bounded
from detrem_dask.preparation.covariate_math import centred_basis
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.gene_tests import MixedGenes, mixtures_of

_LEAST_SPREAD = 0.02  # Of log expression. No gene is measured better, whatever it seems
_RIDGE = 1e-3


@dataclass(frozen=True)
class Followed:
    """`store` has `residual(gene, sample)`, standardised, and `spread(gene)`: 0 if unusable."""

    store: Store
    genes: np.ndarray  # Positions in the network


def shared_genes(network: Genes, cohort: Genes) -> tuple[np.ndarray, np.ndarray]:
    """Their positions in each, in the cohort's order."""
    match = match_genes(network, cohort, "the network", "the cohort")
    sides = np.intersect1d(match.left, match.right, return_indices=True)
    left, right = (side[sides[0] >= 0] for side in sides[1:])
    return left[np.argsort(right)], np.sort(right)


def scoring_plans(shape: Shape, modules: int) -> list[StagePlan]:
    sums = 8 * modules * (shape.samples + modules)
    return [
        gene_blocks("Residuals", shape.genes, 64 * shape.samples, 4 * shape.samples),
        gene_blocks(
            "Module scores", shape.genes, 12 * shape.samples, sums / 1024, fixed_bytes=3 * sums
        ),
    ]


def follow_genes(
    job: Job,
    design: Design,
    factors: np.ndarray,
    covariates: np.ndarray | None,
    genes: tuple[np.ndarray, np.ndarray],
) -> Followed:
    """What composition and `covariates` leave of the `shared_genes`, on the log scale."""
    count = len(design.positions)
    recorded = np.empty((count, 0)) if covariates is None else centred_basis(covariates)
    mixtures = mixtures_of(design, factors, np.arange(count), recorded).take(genes[1])
    given = np.ones((count, 1)), mixtures.proportions, recorded
    recipe = Recipe("residuals", {}, {"mixtures": mixtures.fingerprint})
    stage = Stage(job, recipe, scoring_plans(design.shape(len(genes[1])), 0)[0])
    residual = Variable(
        ("gene", "sample"), "Standardised", "float32", {"gene": 256}, compressed=False
    )
    stage.begin({"sample": count}, {"residual": residual, "spread": Variable(("gene",), "Its SD")})
    stage.map_blocks(partial(_residual_block, mixtures, orthonormal(np.hstack(given))))
    return Followed(stage.seal(), genes[0])


def _residual_block(mixtures: MixedGenes, basis: np.ndarray, block: slice) -> dict[str, np.ndarray]:
    genes, fit = mixtures.fit(block)
    own = beyond(basis, fit.residuals).T
    residuals = np.zeros((block.stop - block.start, len(basis)), np.float32)
    spread = np.zeros(len(residuals))
    spread[genes] = np.maximum(own.std(axis=1), 1e-9)
    residuals[genes] = bounded(own / spread[genes, None].astype(np.float32))
    return {"residual": residuals, "spread": spread}


def score_modules(job: Job, modules: ListedModules, followed: Followed, shape: Shape) -> np.ndarray:
    """(sample, module), with SD 1. NaN for a module of which the cohort has under two genes.

    A model's modules are fitted together, so that a tissue-wide one stays out of the others'
    scores. Any other module's score is the signed mean of its genes, much like an eigengene.
    """
    spread = followed.store.read("spread")
    effects = modules.stored("module_effect")
    weights = modules.matrix(modules.loadings) if effects is None else csr_array(effects)
    scale = (spread > 0) / (1 if effects is None else np.maximum(spread, _LEAST_SPREAD))
    weights = csr_array(weights[:, followed.genes] * scale).astype(np.float32)
    inputs = {
        "residuals": followed.store.fingerprint,
        "weights": of_values(weights.data, weights.indices, weights.indptr),
    }
    plan = scoring_plans(shape, len(modules))[1]
    assert isinstance(plan, Blocks)
    stage = Stage(job, Recipe("scores", {}, inputs), plan)
    scores = stage.sum_blocks(partial(_weighted_sums, followed.store, weights))
    stage.seal()
    if effects is not None:
        dense = weights.toarray().astype(float)
        gram = dense @ dense.T
        scores = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + 1e-9), scores)
    if (origins := modules.stored("module_origin")) is not None:
        # A type's own response to a tissue-wide module has that module's score.
        first = modules.stored("module_score")
        places = {number: m for m, number in enumerate(modules.numbers)}
        for m, origin in enumerate(map(places.get, origins)):
            if origin is not None and first is not None:
                scores[m] = scores[origin] * np.sign(first[m] @ first[origin])
    scores[modules.matrix()[:, followed.genes] @ (spread > 0) < 2] = np.nan
    scores -= scores.mean(axis=1, keepdims=True)
    return (scores / np.maximum(scores.std(axis=1, keepdims=True), 1e-30)).T


def _weighted_sums(store: Store, weights: csr_array, block: slice) -> np.ndarray:
    return (weights[:, block].toarray() @ store.read("residual", block)).astype(float)
