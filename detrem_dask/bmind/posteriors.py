"""bMIND's posterior, block of genes by block of genes."""

import logging
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.bmind import bmind_math
from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.engine import Blocks, Stage, gene_blocks
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.storage import Store, Variable
from detrem_dask.errors import InputError, some
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.design import Shape
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)

NAME = "expression.zarr"


def posterior_plan(shape: Shape, subjects: int) -> Blocks:
    samples, types = shape.samples, shape.types
    memory = samples * (16 + 24 * types) + 8 * types * (3 * subjects + 5 * types)
    most, fixed = 1024 if samples * types <= 1024 else 256, bmind_math.working_bytes(samples, types)
    disk = 2 * 4 * types * samples
    return gene_blocks("bMIND", shape.genes, memory, disk, most=most, fixed_bytes=fixed)


def estimate_expression(
    stage: Stage, expression: Expression, scale: float, subjects: Store | None
) -> None:
    """`scale` multiplies the expression. `subjects` is the pseudobulk that gives the priors."""
    design, genes = expression.design, expression.labels
    present = present_types(design.proportions)
    estimates = partial(
        Variable,
        ("cell_type", "gene", "sample"),
        dtype="float32",
        chunks={"cell_type": 1},
        compressed=False,
    )
    flags = partial(Variable, ("gene",), dtype="bool")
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
    labels = {"cell_type": [design.cell_types[k] for k in present], "sample": design.samples}
    stage.begin(labels | gene_labels(genes), variables | gene_variables(genes))
    proportions = design.proportions[:, present]
    stage.map_blocks(partial(_fit_block, expression.store, proportions, scale, subjects))


def check_priors(subjects: Store) -> None:
    """Refuse a reference from which no gene at all gets a prior."""
    genes = subjects.shape("expression")[1]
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
        f"Fitted {estimable.sum():,} genes, {store.read('reference_prior').sum():,} of them with "
        f"priors from a reference; {(~estimable).sum():,} more are constant"
    )
    if not (converged := store.read("converged")).all():
        genes = some(store.read("gene")[~converged])
        logger.warning(f"The fit did not converge for {genes}. Do not rely on these genes.")


def _prior(subjects: Store, genes: slice) -> bmind_math.Prior:
    profiles = subjects.read("expression", (slice(None), genes)).transpose(2, 0, 1)
    return bmind_math.reference_prior(profiles, subjects.read("library"))


def _fit_block(
    expression: Store, proportions: np.ndarray, scale: float, subjects: Store | None, genes: slice
) -> dict[str, Any]:
    prior = None if subjects is None else _prior(subjects, genes)
    values = bmind_math.log_scale(scale * expression.read("expression", genes))
    posterior = bmind_math.fit_bmind(values, proportions, prior)
    estimable = posterior.sd.any(axis=(0, 2))
    return {
        "expression": posterior.mean,
        "standard_deviation": posterior.sd,
        "estimable": estimable,
        "converged": posterior.converged,
        "reference_prior": estimable & (prior is not None and ~np.isnan(prior.mean[:, 0])),
    }
