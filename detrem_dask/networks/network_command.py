"""`network`."""

from dataclasses import replace

import numpy as np

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.network import NAME
from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store
from detrem_dask.networks.calibrated.calibrated_estimator import Correlations, calibrated_network
from detrem_dask.networks.calibrated.discoveries import describe_power
from detrem_dask.networks.csnet import halves
from detrem_dask.networks.csnet.correlate import correlate, describe_network, plan_correlations
from detrem_dask.networks.csnet.gene_moments import Fit, PairSettings, fit_genes
from detrem_dask.networks.csnet.search import search_errors
from detrem_dask.networks.network_options import (
    CalibratedOptions,
    CSNetOptions,
    GeneOptions,
    MethodOptions,
    NetworkCommand,
    TileOptions,
)
from detrem_dask.numerics import scad
from detrem_dask.preparation.depth import choose_normalisation
from detrem_dask.preparation.design import Design, load_design
from detrem_dask.preparation.normalise import Expression, Request, normalise, request_expression


def network(options: NetworkCommand) -> Store | None:
    with open_job(options) as job:
        estimate_network(job, load_design(job, options), options)
    return job.result(NAME)


def estimate_network(job: Job, design: Design, options: NetworkCommand) -> None:
    """Check every input, then run the stages that are not done, and publish."""
    request = request_expression(job, design, options)
    store = job.workspace.result(network_recipe(job, request, options), NAME)
    if not job.is_done(store):
        fit_network(job, store, normalise(job, request), options)
    if not job.dry_run:
        published = job.publish(store)
        describe_network(published)
        if options.method == "calibrated":
            describe_power(published, "correlation", Correlations.most)


def network_recipe(job: Job, request: Request, options: NetworkCommand) -> Recipe:
    """Also makes the checks that need no heavy work."""
    design = request.design
    type_positions(options.write_types, design.cell_types, "--write-types")
    against = _search_against(job, design, options)
    own = CalibratedOptions if options.method == "calibrated" else CSNetOptions
    recipe = Recipe.of(
        "network",
        options,
        *(MethodOptions, own, GeneOptions, TileOptions),
        **request.inputs,
        split=of_values(against) if isinstance(against, np.ndarray) else None,
        validation_bulk=against.cohort.content if isinstance(against, Design) else None,
        validation_proportions=against.fingerprint if isinstance(against, Design) else None,
    )
    return replace(recipe, settings=recipe.settings | options.sheet_settings)


def fit_network(job: Job, store: Store, expression: Expression, options: NetworkCommand) -> None:
    """Fill `store` by any method, on the proportions of `expression.design`."""
    design = expression.design
    written = type_positions(options.write_types, design.cell_types, "--write-types")
    if options.method == "calibrated":
        calibrated_network(job, store, expression, written, options)
    else:
        _threshold_by_scad(job, store, expression, written, options)


def _search_against(
    job: Job, design: Design, options: NetworkCommand
) -> Design | np.ndarray | None:
    """A validation cohort, the halves' proportions, or nothing if λ is fixed."""
    if options.method == "calibrated" or options.threshold is not None:
        return None
    if options.validation_bulk:
        return halves.validation_design(job, design, options)
    return halves.split_proportions(job, design, options)


def _threshold_by_scad(
    job: Job,
    store: Store,
    expression: Expression,
    written: list[int],
    options: NetworkCommand,
) -> None:
    # With one type, the ordinary regression gives Pearson's correlation, which only rounding
    # takes out of range.
    settings = (
        PairSettings("ols", "clip", options.precision)
        if options.method == "bulk"
        else PairSettings(options.regression, options.out_of_range, options.precision)
    )
    against = _search_against(job, expression.design, options)
    sizes = expression.design.proportions.shape, len(expression.genes), len(written)
    tiling = plan_correlations(job, store, *sizes, settings, options.tile_size, options.threshold)
    whole = _fit_all_samples(job, expression, settings)
    if against is None:
        errors, thresholds = None, np.full(len(expression.design.cell_types), options.threshold)
    else:
        if isinstance(against, Design):
            normalisation = choose_normalisation(against.cohort, options.normalize)
            other = halves.validation_expression(job, expression, against, normalisation)
            fits = [whole, _fit_all_samples(job, other, settings)]
        else:
            fits = fit_genes(job, expression.store, against, settings.regression, "Halves' moments")
        errors = search_errors(job, fits, settings, options.tile_size)
        thresholds = scad.best_thresholds(errors)
    if not job.dry_run:
        correlate(job, store, expression, whole, settings, tiling, written, thresholds, errors)


def _fit_all_samples(job: Job, expression: Expression, settings: PairSettings) -> Fit:
    proportions = expression.design.proportions[None]
    return fit_genes(job, expression.store, proportions, settings.regression, "Moments")[0]
