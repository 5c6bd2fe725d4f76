"""The chosen genes' expression with depth removed, laid out by gene for the stages that follow."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError
from detrem_dask.io.matching import find_genes
from detrem_dask.networks.network_options import CohortCommand
from detrem_dask.numerics.moments import is_constant
from detrem_dask.preparation.covariate_math import centred_basis, remove_effects
from detrem_dask.preparation.covariates import covariate_columns
from detrem_dask.preparation.depth import Normalisation, choose_normalisation, size_factors
from detrem_dask.preparation.design import Design

logger = logging.getLogger(__name__)

_GENES_IN_A_CHUNK = 256


@dataclass(frozen=True)
class Request:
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
    def fingerprint(self) -> str:
        filters = (self.min_expression, self.min_samples, self.top_genes, self.kept)
        design = self.design.fingerprint
        return of_values(design, self.normalisation, self.genes, filters, self.adjustment)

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
    def adjustment(self) -> str | None:
        return None if self.covariates is None else of_values(self.covariates, self.groups)


@dataclass(frozen=True)
class Expression:
    """`store` holds `expression(gene, sample)`, over the design's samples."""

    store: Store
    design: Design
    genes: np.ndarray  # Positions in the cohort
    request: Request
    covariates: int  # Degrees of freedom that adjusting took


def request_expression(
    job: Job, design: Design, options: CohortCommand, groups: np.ndarray | None = None
) -> Request:
    cohort = design.cohort
    genes = np.arange(len(cohort.genes))
    if options.genes is not None:
        from detrem_dask.io.sheets import read_gene_list

        wanted = read_gene_list(job.local(options.genes), options)
        genes = np.asarray(find_genes(wanted, cohort.genes, "the cohort"), np.int64)
    if len(genes) < 2:
        raise InputError("The cohort has only one gene.")
    return Request(
        *(design, choose_normalisation(cohort, options.normalize), genes),
        *(options.min_expression, options.min_samples, options.top_genes),
        *(covariate_columns(design, options.adjust or (), groups), groups),
    )


def normalise(job: Job, request: Request, factors: np.ndarray | None = None) -> Expression:
    """`factors` are the request's size factors, if they are known already."""
    design = request.design
    if factors is None:
        factors = size_factors(job, design, request.normalisation)
    genes = _filtered(job, request, factors)
    if request.kept is not None:
        genes = np.concatenate([genes, np.setdiff1d(request.kept, genes)])
    recipe = Recipe(
        "normalised",
        {"normalize": request.normalisation},
        {"design": design.fingerprint, "genes": of_values(genes), "adjust": request.adjustment},
    )
    store = job.workspace.intermediate(recipe)
    block = _block(job, store, design)
    chunks = {"gene": min(block, _GENES_IN_A_CHUNK)}
    expression = Variable(("gene", "sample"), "Normalised", chunks=chunks, compressed=False)
    variables = {"expression": expression, **_adjusting_variables(request)}
    _begin(job, store, "Normalising", design, factors, genes, variables)
    job.runner.run(store, "block", partial(_write_block, design.cohort), "Normalising")
    store.seal()
    covariates = 0 if request.covariates is None else variables["covariates"].values.shape[1]
    return Expression(store, design, genes, request, covariates)


def _adjusting_variables(request: Request) -> dict[str, Variable]:
    if request.covariates is None:
        return {}
    mixture = request.design.proportions
    if (groups := request.groups) is not None:
        mixture = np.hstack([mixture * groups[:, None], mixture * ~groups[:, None]])
    return {
        "mixture": Variable(("sample", "part"), "Proportions, by group", values=mixture),
        "covariates": Variable(
            ("sample", "covariate"), "A basis", values=centred_basis(request.covariates)
        ),
    }


def _filtered(job: Job, request: Request, factors: np.ndarray) -> np.ndarray:
    genes, samples = request.genes, len(factors)
    is_filtered = request.min_expression is not None or request.min_samples is not None
    if not is_filtered and (request.top_genes or len(genes)) >= len(genes):
        return genes
    level = request.min_expression or 0.0
    recipe = Recipe(
        "screen",
        {"normalize": request.normalisation, "min_expression": level},
        {"design": request.design.fingerprint, "genes": of_values(genes)},
    )
    store = job.workspace.intermediate(recipe)
    by_gene = partial(Variable, ("gene",), chunks={"gene": _block(job, store, request.design)})
    variables = {"above": by_gene("Samples above the level"), "spread": by_gene("Of log(1 + x)")}
    _begin(job, store, "Screening genes", request.design, factors, genes, variables)
    job.runner.run(store, "block", partial(_screen_block, request.design.cohort), "Screening genes")
    store.seal()
    least = request.min_samples or (samples + 1) // 2
    kept = np.flatnonzero(store.read("above") >= least * is_filtered)
    if len(kept) < 2:
        raise InputError(
            f"Only {len(kept)} genes are above {level:g} in at least {least} of {samples} samples. "
            "Lower --min-expression or --min-samples."
        )
    kept = kept[
        np.sort(np.argsort(-store.read("spread")[kept], kind="stable")[: request.top_genes])
    ]
    logger.info("Keeping %s of %s genes", f"{len(kept):,}", f"{len(genes):,}")
    return genes[kept]


def _gene_bytes(design: Design) -> int:
    return 4 * 8 * len(design.positions)


def _block(job: Job, store: Store, design: Design) -> int:
    return job.block(store, "block", CHUNKS["gene"], _gene_bytes(design))


def _begin(
    job: Job,
    store: Store,
    label: str,
    design: Design,
    factors: np.ndarray,
    genes: np.ndarray,
    variables: dict[str, Variable],
) -> None:
    block = _block(job, store, design)
    blocks = block_count(len(genes), block)
    job.budget(
        *(store, label, f"{blocks:,} blocks of {block:,} genes"),
        memory=min(block, len(genes)) * _gene_bytes(design),
        disk=8 * len(genes) * (len(factors) if "expression" in variables else 2),
    )
    positions: Any = partial(Variable, description="In the cohort", dtype="int64")
    sizes = {v.dims[1]: v.values.shape[1] for v in variables.values() if v.values is not None}
    store.begin(
        labels={"sample": len(factors), "gene": len(genes), **sizes},
        variables={
            "sample_position": positions(("sample",), values=design.positions),
            "gene_position": positions(("gene",), values=genes),
            "size_factor": Variable(("sample",), "Divides the sample", values=factors),
            **variables,
        },
        steps={"block": blocks},
        layout={"block": block, "genes": len(genes), "samples": len(factors)},
    )


def _read_block(cohort: Cohort, store: Store, index: int) -> tuple[slice, np.ndarray]:
    """A block's genes, and their normalised expression (gene, sample)."""
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    values = cohort.read(store.read("sample_position"), store.read("gene_position", genes)).T
    values = np.ascontiguousarray(values)
    # Size factors would lend a constant gene their own variation.
    varies = ~is_constant(values)[:, None]
    return genes, np.divide(values, store.read("size_factor"), out=values, where=varies)


def _write_block(cohort: Cohort, store: Store, index: int) -> None:
    genes, values = _read_block(cohort, store, index)
    if "covariates" in store.plan["arrays"]:
        remove_effects(values, store.read("mixture"), store.read("covariates"))
    store.write("expression", genes, values)


def _screen_block(cohort: Cohort, store: Store, index: int) -> None:
    genes, values = _read_block(cohort, store, index)
    store.write("above", genes, (values > store.plan["settings"]["min_expression"]).sum(axis=1))
    store.write("spread", genes, np.log1p(values, out=values).var(axis=1))
