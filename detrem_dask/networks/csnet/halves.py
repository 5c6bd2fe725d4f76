"""The pairs of sample sets that a λ search compares."""

from dataclasses import replace
from typing import Any

import numpy as np

from detrem_dask.engine import Job
from detrem_dask.engine.storage import fetched
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import find_genes, match_samples
from detrem_dask.networks.csnet.csnet_options import ThresholdOptions
from detrem_dask.numerics.splits import random_halves
from detrem_dask.preparation.depth import choose_normalisation
from detrem_dask.preparation.design import Design, check_separable, load_design
from detrem_dask.preparation.normalise import Expression, Selection, normalise


def split_proportions(design: Design, options: ThresholdOptions) -> np.ndarray:
    """Proportions (half, sample, cell_type), two halves to a split, with NaN outside a half."""
    if options.split is None:
        in_first = random_halves(design.donors or design.samples, options.splits, options.seed)
    else:
        in_first = _given_split(design, options)[None]
    members = np.stack([in_first, ~in_first], axis=1).reshape(-1, len(design.positions))
    for half in members:
        try:
            check_separable(design.proportions[half], design.cell_types, "One half of the cohort")
        except InputError as error:
            raise InputError(f"{error} A fixed --threshold needs no halves.") from None
    return np.where(members[:, :, None], design.proportions, np.nan)


def _given_split(design: Design, options: Any) -> np.ndarray:
    from detrem_dask.io.sheets import read_split

    with fetched(options.split) as local:
        split = read_split(local, options, design.samples)
    rows = match_samples(
        design.samples, list(split), "the cohort", "--split", intersect=False, allow_extra=True
    )
    halves = np.array(list(split.values()))[rows]
    names = np.unique(halves)
    if len(names) != 2:
        raise InputError(f"--split must name two halves, and it names {some(names)}.")
    return halves == names[0]


def validation_design(job: Job, design: Design, options: Any) -> Design:
    """The validation cohort, with its types in the order of the main one's."""
    if options.needs_proportions and options.validation_proportions is None:
        raise InputError("--validation-bulk needs --validation-proportions.")
    inputs = {"bulk": options.validation_bulk, "proportions": options.validation_proportions}
    other = load_design(
        job, options.model_copy(update=inputs | {"samples": None, "donor_key": None})
    )
    if set(other.cell_types) != set(design.cell_types):
        raise InputError(
            f"The validation cohort has the types {some(other.cell_types, 64)}, and the main one "
            f"has {some(design.cell_types, 64)}."
        )
    order = [other.cell_types.index(name) for name in design.cell_types]
    return replace(other, cell_types=design.cell_types, proportions=other.proportions[:, order])


def validation_expression(job: Job, main: Expression, other: Design, asked: Any) -> Expression:
    """The validation cohort's expression of the main one's genes."""
    wanted = main.labels.ids
    genes = np.asarray(find_genes(wanted, other.cohort.genes, "the validation cohort"), np.int64)
    if len(genes) < len(wanted):
        raise InputError(
            f"The validation cohort has only {len(genes):,} of the {len(wanted):,} genes. Choose "
            "shared ones with --genes."
        )
    return normalise(job, Selection(other, choose_normalisation(other.cohort, asked), genes))
