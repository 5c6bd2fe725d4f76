"""`expression`."""

import numpy as np

from detrem_dask.bmind.bmind_math import MOST_TYPES
from detrem_dask.bmind.expression_options import ExpressionCommand, PriorOptions
from detrem_dask.bmind.posteriors import (
    NAME,
    check_priors,
    describe_expression,
    estimate_expression,
    posterior_plan,
)
from detrem_dask.data.cell_types import CellTypes, choose_types, type_positions
from detrem_dask.data.genes import read_genes
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.data.pseudobulk import library_sizes, pseudobulk
from detrem_dask.data.reference import load_reference
from detrem_dask.engine import Job, Stage, open_job
from detrem_dask.engine.storage import Recipe, Store
from detrem_dask.errors import InputError
from detrem_dask.io.matching import match_genes
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.cohort_options import GeneOptions
from detrem_dask.preparation.design import load_design
from detrem_dask.preparation.normalise import Expression, Selection, normalise, select_expression


def expression(options: ExpressionCommand) -> Store | None:
    with open_job(options) as job:
        design = load_design(job, options)
        names = [design.cell_types[k] for k in present_types(design.proportions)]
        if len(names) > MOST_TYPES:
            raise InputError(f"bMIND takes at most {MOST_TYPES} cell types, not {len(names)}.")
        selection = select_expression(design, options)
        types = None if options.reference is None else _prior_types(job, selection, names, options)
        reference = None if types is None else types.reference.fingerprint
        inputs = selection.inputs | {"reference": reference}
        recipe = Recipe.of("expression", options, GeneOptions, PriorOptions, **inputs)
        subjects = 0 if types is None else len(library_sizes(types))

        def fill(store: Store) -> None:
            normalised = normalise(job, selection)
            priors = None if types is None else _prior_profiles(job, normalised, types)
            stage = Stage(job, store, posterior_plan(normalised.shape, subjects))
            estimate_expression(stage, normalised, _scale(selection, normalised), priors)

        plans = [*selection.plans(), posterior_plan(selection.shape, subjects)]
        recipe = recipe.with_settings(**options.sheet_settings)
        job.produce(recipe, NAME, plans, fill, describe=describe_expression)
    return job.result(NAME)


def _scale(selection: Selection, normalised: Expression) -> float:
    """Size factors leave the unit open, and log2(x + 1) depends on it: use counts per million."""
    if selection.normalisation != "median":
        return 1.0
    totals = selection.design.cohort.sample_totals[selection.design.positions]
    return float(1e6 / np.median(totals / normalised.size_factors))


def _prior_types(
    job: Job, selection: Selection, names: list[str], options: ExpressionCommand
) -> CellTypes:
    """The reference's types, in the order of the proportions."""
    if options.normalize == "auto" and selection.normalisation == "none":
        raise InputError(
            "Priors from a reference are in counts per million, and the unit of so few genes "
            "cannot be judged. Give the whole matrix and choose genes with --genes, or pass "
            "--normalize none if the values are per million already."
        )
    reference = load_reference(job, options.reference, options)
    types = choose_types(reference, TypeOptions.parse({"merge_types": options.merge_types}))
    chosen = type_positions(names, types.names, "--proportions, against the reference,")
    return CellTypes(reference, names, types.membership[chosen])


def _prior_profiles(job: Job, normalised: Expression, types: CellTypes) -> Store:
    cohort, genes = normalised.design.cohort, normalised.genes
    match = match_genes(cohort.genes, read_genes(types.reference), "the cohort", "the reference")
    shared = match.left[genes]
    # The last place stands for -1, a gene that the other side lacks.
    places = np.full(len(match.labels) + 1, -1)
    places[shared[shared >= 0]] = np.flatnonzero(shared >= 0)
    subjects = pseudobulk(job, types, places[match.right], len(genes))
    check_priors(subjects)
    return subjects
