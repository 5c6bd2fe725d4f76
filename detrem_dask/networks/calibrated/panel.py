"""What a panel of the cohort's genes says of its samples: their noise, and their proportions.

The panel holds the whole cohort's best markers, whichever genes the network is to have.
"""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.engine import Blocks, Job, Stage, gather_blocks, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import some
from detrem_dask.networks.calibrated.gene_math import Samples
from detrem_dask.networks.calibrated.refit_math import best_trackers, refit_proportions, tracking
from detrem_dask.networks.calibrated.weight_math import weigh_samples
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression, Selection, normalise

logger = logging.getLogger(__name__)

_VALUES = 2_000_000  # Genes × samples
_LEAST_GENES, _MOST_GENES = 200, 1000
_OUTLIER_WEIGHT = 0.25


def panel_plans(shape: Shape) -> tuple[Blocks, Blocks]:
    samples, types, genes = shape.samples, shape.types, min(_panel_size(shape), shape.cohort_genes)
    memory = 8 * (7 * genes * samples + 4 * genes**2 + 6 * samples * (types + 1) ** 2)
    return (
        gene_blocks("Markers", shape.cohort_genes, 4 * 8 * samples, 8 * types),
        Blocks("Samples", 8 * samples * (genes + 3 * types), fixed_bytes=memory),
    )


def _panel_size(shape: Shape) -> int:
    return int(np.clip(_VALUES // shape.samples, _LEAST_GENES, _MOST_GENES))


def assess_samples(job: Job, expression: Expression, may_refit: bool) -> Samples:
    """Weights and proportions for the design's samples, with a column for every type."""
    design = expression.design
    factors = expression.size_factors
    panel = normalise(job, _panel_selection(job, expression.selection, factors), factors)
    inputs = {"panel": panel.store.fingerprint, "proportions": of_values(design.proportions)}
    recipe = Recipe("samples", {"refit": may_refit}, inputs)
    stage, (samples, types) = (
        Stage(job, recipe, panel_plans(panel.shape)[1]),
        design.proportions.shape,
    )
    by_type = partial(Variable, ("sample", "cell_type"))
    # Drawn in the order of the samples' names, so that their order in a file does not matter.
    ranks = np.argsort(np.argsort(design.samples))
    noise = np.random.default_rng(0).standard_normal((samples, types))[ranks]
    stage.begin(
        labels={"other_type": types},
        variables={
            "given": by_type("Proportions", values=design.proportions),
            "noise": by_type("For the refit", values=noise),
            "proportions": by_type("Given, or refitted"),
            "error": Variable(("sample", "cell_type", "other_type"), "Covariance of a refit, or 0"),
            "weight": Variable(("sample",), "Below 1 for a noisy sample"),
        },
    )
    stage.run("panel", partial(_assess, panel.store))
    assessed = read_samples(stage.seal())
    if (is_outlier := assessed.weight < _OUTLIER_WEIGHT).any():
        logger.warning(
            f"Giving little weight to {is_outlier.sum()} samples that stray from the fit in most "
            f"genes: {some(design.subset(is_outlier).samples)}"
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


def _panel_selection(job: Job, selection: Selection, factors: np.ndarray) -> Selection:
    design = selection.design
    count = _panel_size(selection.shape)
    genes = np.arange(len(design.cohort.genes))
    if len(genes) > count:
        # Ties go by name, so that the genes' order in a file does not matter.
        by_name = np.argsort(np.array(design.cohort.genes.ids))
        best = best_trackers(_tracking(job, design, factors)[:, by_name], count)
        genes = np.sort(by_name[best])
    return replace(
        selection, genes=genes, min_expression=None, min_samples=None, top_genes=None, kept=None
    )


def _tracking(job: Job, design: Design, factors: np.ndarray) -> np.ndarray:
    """How closely each of the cohort's genes follows each type's proportion."""
    inputs = {"design": design.fingerprint, "size_factors": of_values(factors)}
    track = partial(_track_block, design.cohort, design.positions, factors, design.proportions)
    return gather_blocks(
        job, Recipe("tracking", {}, inputs), panel_plans(design.shape(0))[0], track
    )


def _track_block(
    cohort: Cohort, samples: np.ndarray, factors: np.ndarray, proportions: np.ndarray, genes: slice
) -> np.ndarray:
    return tracking(cohort.read(samples, genes).T / factors, proportions)


def _assess(panel: Store, store: Store, _: int) -> None:
    values, proportions = panel.read("expression"), store.read("given")
    present, error = present_types(proportions), np.zeros(store.shape("error"))
    samples = weigh_samples(values, proportions[:, present])
    if store.plan.settings["refit"]:
        is_scaled = panel.plan.settings["normalize"] != "none"
        refitted = refit_proportions(values, samples, store.read("noise")[:, present], is_scaled)
        if refitted is not samples:
            samples = weigh_samples(values, refitted.proportions)
            error[:, present[:, None], present] = refitted.error
    proportions[:, present] = samples.proportions
    store.write("proportions", ..., proportions)
    store.write("error", ..., error)
    store.write("weight", ..., samples.weight)
