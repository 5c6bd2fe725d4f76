"""`expression`."""

from dataclasses import replace

import numpy as np

from detrem_dask.bmind.bmind_math import MOST_TYPES
from detrem_dask.bmind.expression_options import ExpressionCommand, PriorOptions
from detrem_dask.bmind.posteriors import (
    NAME,
    check_priors,
    describe_expression,
    estimate_expression,
)
from detrem_dask.data.cell_types import CellTypes, choose_types, type_positions
from detrem_dask.data.genes import read_genes
from detrem_dask.data.pseudobulk import pseudobulk
from detrem_dask.data.reference import load_reference
from detrem_dask.deconvolution.deconvolve_options import TypeOptions
from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store
from detrem_dask.errors import InputError
from detrem_dask.io.matching import match_genes
from detrem_dask.networks.network_options import GeneOptions
from detrem_dask.numerics.moments import present_types
from detrem_dask.preparation.design import load_design
from detrem_dask.preparation.normalise import Expression, Request, normalise, request_expression


def expression(options: ExpressionCommand) -> Store | None:
    with open_job(options) as job:
        design = load_design(job, options)
        names = [design.cell_types[k] for k in present_types(design.proportions)]
        if len(names) > MOST_TYPES:
            raise InputError(f"bMIND takes at most {MOST_TYPES} cell types, not {len(names)}.")
        request = request_expression(job, design, options)
        types = None if options.reference is None else _prior_types(job, request, names, options)
        reference = None if types is None else types.reference.fingerprint
        inputs = request.inputs | {"reference": reference}
        recipe = Recipe.of("expression", options, GeneOptions, PriorOptions, **inputs)
        recipe = replace(recipe, settings=recipe.settings | options.sheet_settings)
        store = job.workspace.result(recipe, NAME)
        if not job.is_done(store):
            normalised = normalise(job, request)
            subjects = None if types is None else _prior_profiles(job, normalised, types)
            estimate_expression(job, store, normalised, _scale(request, normalised), subjects)
        if not job.dry_run:
            describe_expression(job.publish(store))
    return job.result(NAME)


def _scale(request: Request, normalised: Expression) -> float:
    """Size factors leave the unit open, and log2(x + 1) depends on it: use counts per million."""
    if request.normalisation != "median":
        return 1.0
    totals = request.design.cohort.sample_totals[request.design.positions]
    return float(1e6 / np.median(totals / normalised.store.read("size_factor")))


def _prior_types(
    job: Job, request: Request, names: list[str], options: ExpressionCommand
) -> CellTypes:
    """The reference's types, in the order of the proportions."""
    if options.normalize == "auto" and request.normalisation == "none":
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
