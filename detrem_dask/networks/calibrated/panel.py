"""What a panel of the cohort's genes says of its samples: their noise, donors and proportions.

The panel holds the whole cohort's best markers, whichever genes the network is to have.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import Cohort
from detrem_dask.engine import Blocks, Job, Stage, gather_blocks, gene_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import InputError, some
from detrem_dask.networks.calibrated.gene_math import Samples, can_be_modelled
from detrem_dask.networks.calibrated.refit_math import (
    MismatchError,
    best_trackers,
    refit_proportions,
    tracking,
)
from detrem_dask.networks.calibrated.weight_math import weigh_samples
from detrem_dask.networks.factors.kinship_math import find_donors
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression, Selection, normalise

logger = logging.getLogger(__name__)

_VALUES = 2_000_000  # Genes × samples
_LEAST_GENES, _MOST_GENES = 200, 1000
_OUTLIER_WEIGHT = 0.25
_STRANGERS = 0.02  # Groups of alike samples, for each sample, that deserve no warning


class MismatchedProportionsError(InputError):
    """The proportions do not describe the samples whose names they bear."""


@dataclass(frozen=True)
class Assessment:
    samples: Samples  # With a column for every type
    panel: Expression
    types: np.ndarray  # As `_ranked_types` gives them

    @property
    def present(self) -> Samples:
        """With only `types`, in their order."""
        own, types = self.samples, self.types
        error = None if own.error is None else own.error[:, types][:, :, types]
        return Samples(own.proportions[:, types], own.weight, error, own.donors)

    @property
    def fingerprint(self) -> str:
        return of_values(*vars(self.samples).values())


def _ranked_types(proportions: np.ndarray) -> np.ndarray:
    """The positions of the types that some sample has, the most abundant first.

    Fits take them in this order, since a file's order would change their rounding, and so a few
    modules that barely hold.
    """
    present = present_types(proportions)
    return present[np.argsort(-proportions[:, present].mean(axis=0), kind="stable")]


def panel_plans(shape: Shape) -> tuple[Blocks, Blocks]:
    samples, types, genes = shape.samples, shape.types, min(panel_size(shape), shape.cohort_genes)
    memory = 8 * (7 * genes * samples + 4 * genes**2 + 6 * samples * (types + 1) ** 2)
    return (
        gene_blocks("Markers", shape.cohort_genes, 4 * 8 * samples, 8 * types),
        Blocks("Samples", 8 * samples * (genes + 3 * types), fixed_bytes=memory),
    )


def panel_size(shape: Shape) -> int:
    return int(np.clip(_VALUES // shape.samples, _LEAST_GENES, _MOST_GENES))


def assess_samples(job: Job, expression: Expression, may_refit: bool) -> Assessment:
    """Weights, donors and proportions for the design's samples."""
    design, factors = expression.design, expression.size_factors
    panel = normalise(job, _panel_selection(job, expression.selection, factors), factors)
    given = of_values(design.proportions, design.donor_numbers)
    recipe = Recipe(
        "samples", {"refit": may_refit}, {"panel": panel.store.fingerprint, "of": given}
    )
    stage = Stage(job, recipe, panel_plans(panel.shape)[1])
    by_type, by_sample = partial(Variable, ("sample", "cell_type")), partial(Variable, ("sample",))
    stage.begin(
        labels={"other_type": len(design.cell_types)},
        variables={
            "given": by_type("Proportions", values=design.proportions),
            "named_donor": by_sample("A number", "int64", values=design.donor_numbers),
            "proportions": by_type("Given, or refitted"),
            "error": Variable(("sample", "cell_type", "other_type"), "Covariance of a refit, or 0"),
            "weight": by_sample("Below 1 for a noisy sample"),
            "donor": by_sample("A number, shared also by samples that are too alike", "int64"),
        },
    )
    stage.run("panel", partial(_assess, panel.store))
    store = stage.seal()
    if store.results("panel")[0]["is_mismatched"]:
        raise MismatchedProportionsError(
            "The proportions do not describe these samples: the cohort's composition clearly "
            "varies, but hardly as they say. Check that each row of the proportions has its own "
            "sample's name, or estimate them again with `deconvolve`."
        )
    _describe(design, assessed := read_samples(store))
    return Assessment(assessed, panel, _ranked_types(design.proportions))


def _describe(design: Design, assessed: Samples) -> None:
    donors, named = assessed.donor_numbers, design.donor_numbers
    joined = np.flatnonzero(np.bincount(donors[np.unique(named, return_index=True)[1]]) > 1)
    # A few pairs of strangers are this alike by chance, and joining them costs nothing.
    if len(joined) > _STRANGERS * len(donors):
        example = some(design.subset(donors == joined[0]).samples)
        logger.warning(
            f"{np.isin(donors, joined).sum():,} samples are so like another that they are probably "
            f"copies or come from one donor, such as {example}. They count as one donor's. If you "
            "know the donors, name them with --samples and --donor-key."
        )
    if (is_outlier := assessed.weight < _OUTLIER_WEIGHT).any():
        logger.warning(
            f"Giving little weight to {is_outlier.sum()} samples that stray from the fit in most "
            f"genes: {some(design.subset(is_outlier).samples)}"
        )
    if (change := np.abs(assessed.proportions - design.proportions).mean(axis=0)).any():
        logger.info(
            "Small errors in proportions make false edges, so the network uses its own refitted "
            "copy, which differs by a mean of %s. Your proportions are unchanged, and are still "
            "the ones to publish. --keep-proportions turns the refit off.",
            ", ".join(
                f"{by:.3f} ({name})" for name, by in zip(design.cell_types, change, strict=True)
            ),
        )


def read_samples(store: Store) -> Samples:
    return Samples(*(store.read(name) for name in ("proportions", "weight", "error", "donor")))


def _panel_selection(job: Job, selection: Selection, factors: np.ndarray) -> Selection:
    design = selection.design
    count = panel_size(selection.shape)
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


def _assess(panel: Store, store: Store, _: int) -> dict[str, bool]:
    values, proportions = panel.read("expression"), store.read("given")
    values = values[np.argsort(values.mean(axis=1), kind="stable")]  # Whatever a file's order
    present, error = _ranked_types(proportions), np.zeros(store.shape("error"))
    samples = weigh_samples(values, proportions[:, present])
    if store.plan.settings["refit"]:
        try:
            refitted = refit_proportions(
                values, samples, has_size_factors=panel.plan.settings["normalize"] != "none"
            )
        except MismatchError:
            return {"is_mismatched": True}
        if refitted is not samples:
            samples = weigh_samples(values, refitted.proportions)
            error[:, present[:, None], present] = refitted.error
    proportions[:, present] = samples.proportions
    store.write("proportions", ..., proportions)
    store.write("error", ..., error)
    store.write("weight", ..., samples.weight)
    donors = find_donors(values[can_be_modelled(values)], samples, store.read("named_donor"))
    store.write("donor", ..., donors)
    return {"is_mismatched": False}
