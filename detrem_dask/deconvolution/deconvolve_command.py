"""`deconvolve`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from detrem_dask.data.cell_types import choose_types_of_each
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.data.reference import load_reference
from detrem_dask.data.results import open_results, warn_of_other_proportions
from detrem_dask.deconvolution import fit_summary
from detrem_dask.deconvolution.deconvolve_options import DeconvolutionOptions, DeconvolveCommand
from detrem_dask.deconvolution.deconvolver import Deconvolver, Task
from detrem_dask.deconvolution.fits import fit_plans, fit_samples
from detrem_dask.deconvolution.held_out import held_out_plan, score_held_out
from detrem_dask.deconvolution.known_fractions import load_known
from detrem_dask.deconvolution.problem import pose_problem
from detrem_dask.deconvolution.several_references import join_fits, joining_plan, require_comparable
from detrem_dask.engine import Job, open_job
from detrem_dask.engine.storage import Arrays, Recipe, Store, of_values
from detrem_dask.errors import InputError
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import flag
from detrem_dask.registry import MethodOptions

NAME = "deconvolution.zarr"
_TABLES: dict[str, Callable[[Store], bytes]] = {
    "cell_fractions.tsv": partial(fit_summary.fraction_table, "cell_fraction"),
    "rna_fractions.tsv": partial(fit_summary.fraction_table, "rna_fraction"),
    "sample_checks.tsv": fit_summary.checks_table,
    "type_checks.tsv": fit_summary.types_table,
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
    references = [load_reference(job, source, options) for source in options.reference]
    cohort, genes = load_cohort(job, options.bulk, options), references[0].labels("gene")
    cohort = turn_if_transposed(job, cohort, options.bulk, options, genes=genes)
    earlier = _earlier_result(estimator, options)
    fixed_genes = earlier.labels("gene") if earlier else None
    tasks, plans = [], []
    for types in choose_types_of_each(references, options):
        problem = pose_problem(cohort, types, options, estimator.profiles, fixed_genes)
        fit_summary.describe_problem(problem, options.method, fixed_genes)
        known = load_known(cohort, types.names, options)
        tasks.append(task := Task(job, cohort, problem, options, earlier, known))
        plans += ([held_out_plan(task)] if options.held_out else []) + fit_plans(estimator, task)
    prints = [reference.fingerprint for reference in references]
    inputs = {"bulk": cohort.content, "reference": of_values(prints) if prints[1:] else prints[0]}
    if earlier and estimator.reuses:
        inputs[estimator.reuses] = earlier.content_fingerprint
    groups = MethodOptions, options.entry.options, DeconvolutionOptions, TypeOptions, TableOptions
    recipe = Recipe.of("deconvolution", options, *groups, **inputs)
    if len(tasks) > 1:
        require_comparable([task.problem for task in tasks])
        plans.append(joining_plan(tasks))

    def fit(task: Task, own: Recipe, target: Store | Recipe) -> Store:
        scores = score_held_out(estimator, task, own) if options.held_out else {}
        return fit_samples(estimator, task, target, scores)

    def fill(store: Store) -> None:
        if len(tasks) == 1:
            fit(tasks[0], recipe, store)
            return
        recipes = [replace(recipe, kind="fit").with_settings(part=n) for n in range(len(tasks))]
        fits = [fit(task, own, own) for task, own in zip(tasks, recipes, strict=True)]
        join_fits(tasks, fits, store)

    return tasks[0], job.produce(recipe, NAME, plans, fill, _TABLES, fit_summary.describe_fits)


def _earlier_result(estimator: Deconvolver, options: DeconvolveCommand) -> Arrays | None:
    if estimator.reuses is None or (source := getattr(options, estimator.reuses)) is None:
        return None
    if len(options.reference) > 1:
        raise InputError(f"{flag(estimator.reuses)} works with one --reference. Give only one.")
    store = open_results(source).store("deconvolution")
    if store.plan.settings.get("method", options.method) != options.method:
        raise InputError(f"{flag(estimator.reuses)} was not made with --method {options.method}.")
    if "reference_weight" in store:
        raise InputError(f"{flag(estimator.reuses)} needs a result that had one reference.")
    return store
