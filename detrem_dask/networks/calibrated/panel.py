"""What a panel of the cohort's genes says of its samples: their noise, and their proportions.

The panel holds the whole cohort's best markers, whichever genes the network is to have.
"""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import some
from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.calibrated.refit_math import best_trackers, refit_proportions, tracking
from detrem_dask.networks.calibrated.weight_math import weigh_samples
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.design import Design
from detrem_dask.preparation.normalise import Expression, Request, normalise

logger = logging.getLogger(__name__)

_VALUES = 2_000_000  # Genes × samples
_LEAST_GENES, _MOST_GENES = 200, 1000
_OUTLIER_WEIGHT = 0.25
_LABEL = "Samples"


def assess_samples(job: Job, expression: Expression, may_refit: bool) -> Samples:
    """Weights and proportions for the design's samples, with a column for every type."""
    design = expression.design
    factors = expression.store.read("size_factor")
    panel = normalise(job, _panel_request(job, expression.request, factors), factors)
    inputs = {"panel": panel.store.fingerprint, "proportions": of_values(design.proportions)}
    store = job.workspace.intermediate(Recipe("samples", {"refit": may_refit}, {**inputs}))
    (samples, types), genes = design.proportions.shape, len(panel.genes)
    job.budget(
        *(store, _LABEL, f"a panel of {genes:,} genes"),
        memory=8 * (7 * genes * samples + 4 * genes**2 + 6 * samples * (types + 1) ** 2),
        disk=24 * samples * types,
    )
    by_type = partial(Variable, ("sample", "cell_type"))
    # Drawn in the order of the samples' names, so that their order in a file does not matter.
    ranks = np.argsort(np.argsort(design.samples))
    noise = np.random.default_rng(0).standard_normal((samples, types))[ranks]
    store.begin(
        labels={"sample": samples, "cell_type": types, "other_type": types},
        variables={
            "given": by_type("Proportions", values=design.proportions),
            "noise": by_type("For the refit", values=noise),
            "proportions": by_type("Given, or refitted"),
            "error": Variable(("sample", "cell_type", "other_type"), "Covariance of a refit, or 0"),
            "weight": Variable(("sample",), "Below 1 for a noisy sample"),
        },
        steps={"panel": 1},
    )
    job.runner.run(store, "panel", partial(_assess, panel.store), _LABEL)
    store.seal()
    assessed = read_samples(store)
    if (is_outlier := assessed.weight < _OUTLIER_WEIGHT).any():
        logger.warning(
            "Giving little weight to %d samples that stray from the fit in most genes: %s",
            *(is_outlier.sum(), some(design.subset(is_outlier).samples)),
        )
    if (change := np.abs(assessed.proportions - design.proportions).mean(axis=0)).any():
        logger.info(
            "The genes show errors in the proportions or size factors, which would make false "
            "edges. Refitted the proportions, by a mean of %s; --keep-proportions keeps them.",
            ", ".join(
                f"{by:.3f} ({name})" for name, by in zip(design.cell_types, change, strict=True)
            ),
        )
    return assessed


def read_samples(store: Store) -> Samples:
    return Samples(*(store.read(name) for name in ("proportions", "weight", "error")))


def _panel_request(job: Job, request: Request, factors: np.ndarray) -> Request:
    design = request.design
    count = int(np.clip(_VALUES // len(design.positions), _LEAST_GENES, _MOST_GENES))
    genes = np.arange(len(design.cohort.genes))
    if len(genes) > count:
        # Ties go by name, so that the genes' order in a file does not matter.
        by_name = np.argsort(np.array(design.cohort.genes.ids))
        best = best_trackers(_tracking(job, design, factors)[:, by_name], count)
        genes = np.sort(by_name[best])
    return replace(
        request, genes=genes, min_expression=None, min_samples=None, top_genes=None, kept=None
    )


def _tracking(job: Job, design: Design, factors: np.ndarray) -> np.ndarray:
    """How closely each of the cohort's genes follows each type's proportion."""
    inputs = {"design": design.fingerprint, "size_factors": of_values(factors)}
    store = job.workspace.intermediate(Recipe("tracking", inputs={**inputs}))
    (samples, types), genes = design.proportions.shape, len(design.cohort.genes)
    gene_bytes = 4 * 8 * samples
    block = job.block(store, "block", CHUNKS["gene"], gene_bytes)
    blocks = block_count(genes, block)
    job.budget(
        *(store, "Markers", f"{blocks:,} blocks of {block:,} genes"),
        memory=min(block, genes) * gene_bytes,
        disk=8 * types * genes,
    )
    store.begin(
        labels={"sample": samples, "cell_type": types, "gene": genes},
        variables={
            "position": Variable(("sample",), "In the cohort", "int64", values=design.positions),
            "size_factor": Variable(("sample",), "Divides the sample", values=factors),
            "proportions": Variable(("sample", "cell_type"), "Given", values=design.proportions),
            "tracking": Variable(("cell_type", "gene"), "Correlation", chunks={"gene": block}),
        },
        steps={"block": blocks},
        layout={"block": block, "genes": genes},
    )
    job.runner.run(store, "block", partial(_track_block, design.cohort), "Markers")
    store.seal()
    return store.read("tracking")


def _track_block(cohort: Cohort, store: Store, index: int) -> None:
    genes = block_slice(index, store.layout["genes"], store.layout["block"])
    values = cohort.read(store.read("position"), genes).T / store.read("size_factor")
    store.write("tracking", (slice(None), genes), tracking(values, store.read("proportions")))


def _assess(panel: Store, store: Store, _: int) -> None:
    values, proportions = panel.read("expression"), store.read("given")
    present, error = present_types(proportions), np.zeros(store.shape("error"))
    samples = weigh_samples(values, proportions[:, present])
    if store.plan["settings"]["refit"]:
        is_scaled = panel.plan["settings"]["normalize"] != "none"
        refitted = refit_proportions(values, samples, store.read("noise")[:, present], is_scaled)
        if refitted is not samples:
            samples = weigh_samples(values, refitted.proportions)
            error[:, present[:, None], present] = refitted.error
    proportions[:, present] = samples.proportions
    store.write("proportions", ..., proportions)
    store.write("error", ..., error)
    store.write("weight", ..., samples.weight)
