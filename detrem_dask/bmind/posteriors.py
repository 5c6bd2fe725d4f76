"""bMIND's posterior, block of genes by block of genes."""

import logging
from functools import partial

import numpy as np

from detrem_dask.bmind import bmind_math
from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError, some
from detrem_dask.networks.csnet.correlate import chosen_genes
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

NAME = "expression.zarr"
_LABEL = "bMIND"


def estimate_expression(
    job: Job, store: Store, expression: Expression, scale: float, subjects: Store | None
) -> None:
    """`scale` multiplies the expression. `subjects` is the pseudobulk that gives the priors."""
    design, genes = expression.design, chosen_genes(expression)
    present = present_types(design.proportions)
    samples, types = len(design.positions), len(present)
    gene_bytes = samples * (16 + 24 * types)
    if subjects is not None:
        gene_bytes += 8 * types * (3 * subjects.shape("library")[0] + 5 * types)
    working = bmind_math.working_bytes(samples, types)
    most = 1024 if samples * types <= 1024 else 256
    block = job.block(store, "block", most, 2 * gene_bytes)
    blocks = block_count(len(genes), block)
    job.budget(
        *(store, _LABEL, f"{blocks:,} blocks of {block:,} genes"),
        memory=min(block, len(genes)) * gene_bytes + working,
        disk=2 * 4 * types * len(genes) * samples,
    )
    if job.dry_run:
        return
    estimates = partial(
        Variable,
        ("cell_type", "gene", "sample"),
        dtype="float32",
        chunks={"cell_type": 1, "gene": block},
        compressed=False,
    )
    flags = partial(Variable, ("gene",), dtype="bool", chunks={"gene": block})
    variables = {
        "expression": estimates("Posterior mean, as log2(x + 1)"),
        "standard_deviation": estimates("Posterior standard deviation"),
        "estimable": flags("Whether the gene varies between samples"),
        "converged": flags("Whether its fit converged"),
        "reference_prior": flags("Whether its prior came from the reference"),
        "proportions": Variable(
            ("sample", "cell_type"), "Given", values=design.proportions[:, present]
        ),
    }
    if design.donors:
        variables["donor"] = Variable(("sample",), "Given", "str", values=design.donors)
    store.begin(
        labels={
            "cell_type": [design.cell_types[k] for k in present],
            "sample": design.samples,
            **gene_labels(genes),
        },
        variables=variables | gene_variables(genes),
        steps={"block": blocks},
        layout={"block": block, "genes": len(genes)},
    )
    job.runner.run(store, "block", partial(_fit_block, expression.store, scale, subjects), _LABEL)


def check_priors(subjects: Store) -> None:
    """Refuse a reference from which no gene at all gets a prior."""
    genes = subjects.layout["genes"]
    blocks = (block_slice(index, genes, 1024) for index in range(block_count(genes, 1024)))
    if all(np.isnan(_prior(subjects, block).mean).all() for block in blocks):
        raise InputError(
            "The reference gives no gene a positive definite covariance between types. That needs "
            "more subjects than types, and subjects that have the types in common. Merge types, "
            "or leave out --reference for the default priors."
        )


def describe_expression(store: Store) -> None:
    estimable = store.read("estimable")
    logger.info(
        "Fitted %s genes, %s of them with priors from a reference; %s more are constant",
        *(f"{n.sum():,}" for n in (estimable, store.read("reference_prior"), ~estimable)),
    )
    if not (converged := store.read("converged")).all():
        logger.warning("Did not converge: %s", some(store.read("gene")[~converged]))


def _prior(subjects: Store, genes: slice) -> bmind_math.Prior:
    profiles = subjects.read("expression", (slice(None), genes)).transpose(2, 0, 1)
    return bmind_math.reference_prior(profiles, subjects.read("library"))


def _fit_block(
    expression: Store, scale: float, subjects: Store | None, store: Store, index: int
) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    prior = None if subjects is None else _prior(subjects, genes)
    values = bmind_math.log_scale(scale * expression.read("expression", genes))
    posterior = bmind_math.fit_bmind(values, store.read("proportions"), prior)
    store.write("expression", (slice(None), genes), posterior.mean)
    store.write("standard_deviation", (slice(None), genes), posterior.sd)
    estimable = posterior.sd.any(axis=(0, 2))
    has_prior = prior is not None and ~np.isnan(prior.mean[:, 0])
    store.write("estimable", genes, estimable)
    store.write("converged", genes, posterior.converged)
    store.write("reference_prior", genes, estimable & has_prior)
