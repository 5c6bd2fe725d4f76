"""`deconvolve`."""

import logging
from collections.abc import Callable
from functools import partial

from detrem_dask.data.cell_types import choose_types
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.data.reference import load_reference
from detrem_dask.data.results import open_results, warn_of_other_proportions
from detrem_dask.deconvolution import fit_summary
from detrem_dask.deconvolution.deconvolve_options import DeconvolutionOptions, DeconvolveCommand
from detrem_dask.deconvolution.deconvolver import Deconvolver, Task
from detrem_dask.deconvolution.fits import fit_plans, fit_samples
from detrem_dask.deconvolution.held_out import held_out_plan, score_held_out
from detrem_dask.deconvolution.problem import pose_problem
from detrem_dask.engine import Job, open_job
from detrem_dask.engine.storage import Arrays, Recipe, Store
from detrem_dask.errors import InputError
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import flag
from detrem_dask.registry import MethodOptions

logger = logging.getLogger(__name__)

NAME = "deconvolution.zarr"
_TABLES: dict[str, Callable[[Store], bytes]] = {
    "cell_fractions.tsv": partial(fit_summary.fraction_table, "cell_fraction"),
    "rna_fractions.tsv": partial(fit_summary.fraction_table, "rna_fraction"),
    "sample_checks.tsv": fit_summary.checks_table,
}


def deconvolve(options: DeconvolveCommand) -> Store | None:
    with open_job(options) as job:
        estimate_proportions(job, options)
    if options.overwrite:
        warn_of_other_proportions(job.workspace.location)
    return job.result(NAME)


def estimate_proportions(job: Job, options: DeconvolveCommand) -> tuple[Task, Store | None]:
    """What was posed, and the result to read while the job lasts."""
    estimator: Deconvolver = options.entry.load()(options.only(options.entry.options))
    reference = load_reference(job, options.reference, options)
    cohort = load_cohort(job, options.bulk, options)
    cohort = turn_if_transposed(job, cohort, options.bulk, options, genes=reference.labels("gene"))
    earlier = _earlier_result(estimator, options)
    fixed_genes = earlier.labels("gene") if earlier else None
    types = choose_types(reference, options)
    problem = pose_problem(cohort, types, options, estimator.profiles, fixed_genes)
    fit_summary.describe_problem(problem, options.method, fixed_genes)
    if options.markers is not None:
        logger.warning(
            "With --markers, RNA fractions are shares of those genes' RNA alone. For a "
            "network, which needs shares of all RNA, prefer --top-markers."
        )
    task = Task(job, cohort, problem, options, earlier)
    inputs = {"bulk": cohort.content, "reference": reference.fingerprint}
    if earlier and estimator.reuses:
        inputs[estimator.reuses] = earlier.content_fingerprint
    groups = MethodOptions, options.entry.options, DeconvolutionOptions, TypeOptions, TableOptions
    recipe = Recipe.of("deconvolution", options, *groups, **inputs)

    def fill(store: Store) -> None:
        scores = score_held_out(estimator, task, recipe) if options.held_out else {}
        fit_samples(estimator, task, store, scores)

    plans = ([held_out_plan(task)] if options.held_out else []) + fit_plans(estimator, task)
    return task, job.produce(recipe, NAME, plans, fill, _TABLES, fit_summary.describe_fits)


def _earlier_result(estimator: Deconvolver, options: DeconvolveCommand) -> Arrays | None:
    if estimator.reuses is None or (source := getattr(options, estimator.reuses)) is None:
        return None
    store = open_results(source).store("deconvolution")
    if store.plan.settings.get("method", options.method) != options.method:
        raise InputError(f"{flag(estimator.reuses)} was not made with --method {options.method}.")
    return store
