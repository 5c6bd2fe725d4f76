"""Each sample's cell-type proportions by any method, mapped over chunks of samples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from detrem_dask.data.cell_types import sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.deconvolution import check_math, verdict_math
from detrem_dask.deconvolution.deconvolver import BY_TYPE, Deconvolver, Task, penalty_variable
from detrem_dask.deconvolution.marker_math import mean_ratio_markers
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust.robust_math import as_shares
from detrem_dask.engine import SAVED, Stage, StagePlan, sample_blocks
from detrem_dask.engine.storage import Arrays, Recipe, Store, Variable
from detrem_dask.errors import InputError

CONVERGED, NOT_CONVERGED, NOT_FITTED = "converged", "not converged", "not fitted"

RESULTS = {
    "cell_fraction": Variable(BY_TYPE, "Share of the sample's cells"),
    "rna_fraction": Variable(BY_TYPE, "Share of the sample's RNA"),
    "r_squared": Variable(("sample",), "Share of the sample's variance over genes explained"),
    "fit_score": Variable(("sample",), "Correlation of markers' logs with the fitted mixture's"),
    "outlier": Variable(("sample",), "Whether the fit score is poor", "bool"),
    "iterations": Variable(("sample",), "Weighted fits made", "int32"),
    "status": Variable(("sample",), "converged, not converged or not fitted", "str"),
    "zero_share": Variable(("cell_type",), "Share of the fitted samples whose estimate is 0"),
    "verdict": Variable(("cell_type",), "detected, absent, undetectable or unreliable", "str"),
    "detection_limit": Variable(("cell_type",), "Share of RNA below which the type is not seen"),
}
_MIXTURE = "mixture"  # A chunk's shares of RNA on the reference's platform, for the verdicts


def fit_plans(estimator: Deconvolver, task: Task) -> list[StagePlan]:
    """The last is that of the fits themselves."""
    genes, weights = len(task.problem.genes), getattr(estimator.options, "gene_weights", False)
    memory = 8 * (len(task.cohort.genes) + 2 * genes)  # A cohort's row, genes in use, and weights
    samples, most = len(task.cohort.samples), estimator.largest_chunk
    types = len(task.problem.types.names)
    model = len(task.cohort.genes) * (2 * types + 8)  # Signature, profile and what each gene has
    disk = 8 * (genes * weights + 24 * types + model / samples)
    return [
        *estimator.plans(task),
        sample_blocks("Deconvolution", samples, memory, disk, most=most),
    ]


def fit_samples(
    estimator: Deconvolver, task: Task, target: Store | Recipe, further: Mapping[str, Variable]
) -> Store:
    """Make the method's cohort-level quantities, then fit every sample."""
    stage = Stage(task.job, target, fit_plans(estimator, task)[-1])
    cohort, problem, top_markers = task.cohort, task.problem, task.options.top_markers
    rna_per_cell = _rna_per_cell(problem, task.earlier)
    if top_markers and not estimator.selects_markers:
        problem = problem.narrowed(mean_ratio_markers(problem.profiles.abundance, top_markers))
    types, genes, profiles = problem.types.names, len(problem.genes), problem.profiles
    scored = mean_ratio_markers(profiles.abundance, check_math.SCORE_MARKERS)
    # Results by sample are small, so each is one chunk.
    variables = {n: replace(v, is_whole=True) for n, v in (RESULTS | estimator.results).items()}
    variables |= {
        "signature": Variable(
            ("cell_type", "gene"),
            "Expected counts in one cell",
            values=profiles.signature,
            compressed=False,
        ),
        "cell_size": Variable(("cell_type",), "Counts in one cell", values=profiles.cell_size),
        "rna_per_cell": Variable(("cell_type",), "Over all shared genes", values=rna_per_cell),
        "reference_profile": profile_variable(problem.coverage.abundance),
        "gene_penalty": penalty_variable(np.ones(genes)),
        "gene_bias": Variable(
            ("gene",),
            "The cohort's total over the reference's",
            values=problem.bulk_totals / problem.reference_totals,
            compressed=False,
        ),
        "gene_position": Variable(
            ("cohort_gene",), "Place among the genes in use", "int32", values=problem.bulk_groups
        ),
        "is_scored": Variable(
            ("gene",), "Whether fit scores use it", "bool", values=np.isin(np.arange(genes), scored)
        ),
        **estimator.prepare(replace(task, problem=problem)),
        **further,
    }
    labels = {"sample": cohort.samples, "cell_type": types, "gene": problem.genes}
    attributes = {
        "cell_fractions_are_rna_fractions": not problem.sizes_known,
        "reference_is_partial": problem.coverage.is_partial,
    }
    labels |= {"reference_gene": problem.coverage.genes}
    store = stage.begin(labels, variables, attributes | estimator.attributes(task))
    stage.map_blocks(partial(_fit_chunk, estimator, cohort, store), "fit")
    stage.run("collect", partial(_collect, problem, np.concatenate(stage.saved("fit"))), here=True)
    return store


def profile_variable(abundance: np.ndarray) -> Variable:
    dims = ("cell_type", "reference_gene")
    return Variable(dims, "Share of the type's RNA", values=abundance, compressed=False)


def _rna_per_cell(problem: Problem, earlier: Arrays | None) -> np.ndarray:
    """An earlier result's holds for later samples too, whichever genes they have."""
    if earlier is not None and problem.has_profiles_of(earlier):
        share = earlier.read("rna_per_cell") / earlier.read("cell_size")
        return share * problem.profiles.cell_size
    return problem.rna_per_cell()


def _fit_chunk(
    estimator: Deconvolver, cohort: Cohort, store: Store, samples: slice
) -> dict[str, np.ndarray]:
    signature = store.read("signature")
    bulk = cohort.read(samples, slice(None))
    bulk = sum_genes(bulk, store.read("gene_position"), signature.shape[1])
    if estimator.takes_shares:
        bulk /= np.maximum(cohort.sample_totals[samples], np.finfo(float).tiny)[:, None]
    fit = estimator.fit(store, signature, bulk)
    fitted = fit.cells.sum(axis=1) > 0
    cells = np.where(fitted[:, None], fit.cells, np.nan)
    rna, scored = cells * store.read("rna_per_cell"), store.read("is_scored")
    mixed = cells if fit.uncalibrated is None else fit.uncalibrated
    results = {
        _MIXTURE: mixed * store.read("cell_size"),
        "cell_fraction": cells / cells.sum(axis=1, keepdims=True),
        "rna_fraction": rna / rna.sum(axis=1, keepdims=True),
        "r_squared": np.where(fitted, fit.r_squared, np.nan),
        "fit_score": check_math.fit_scores(bulk[:, scored], mixed @ signature[:, scored]),
        "iterations": np.broadcast_to(fit.iterations, len(bulk)),
        "status": np.where(fitted, np.where(fit.converged, CONVERGED, NOT_CONVERGED), NOT_FITTED),
    }
    for name in estimator.results:
        results[name] = np.where(fitted, fit.own[name].T, np.nan).T
    return {SAVED: _as_rows(results)} | {n: v for n, v in fit.own.items() if n not in results}


def _as_rows(columns: dict[str, np.ndarray]) -> np.ndarray:
    """One structured array, with a row for each sample."""
    fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    rows = np.empty(len(columns["status"]), fields)
    for name, values in columns.items():
        rows[name] = values
    return rows


def _collect(problem: Problem, rows: np.ndarray, store: Store, _: int) -> None:
    results = {name: rows[name] for name in rows.dtype.names or ()}
    is_fitted = rows["status"] != NOT_FITTED
    mixture, scores = as_shares(results.pop(_MIXTURE)[is_fitted]), rows["fit_score"][is_fitted]
    if not len(mixture):
        raise InputError(
            f"No sample could be fitted: each expresses fewer than "
            f"{max(2, mixture.shape[1])} of the genes in use."
        )
    results["verdict"], results["detection_limit"] = verdict_math.judge_types(
        problem.profiles.abundance, problem.bulk_totals, mixture, np.median(np.nan_to_num(scores))
    )
    for name, values in (results | cohort_checks(results)).items():
        store.write(name, ..., values.astype(object) if values.dtype.kind == "U" else values)


def cohort_checks(results: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those that follow from all samples' results."""
    cells = results["cell_fraction"][results["status"] != NOT_FITTED]
    return {
        "outlier": check_math.outliers(results["fit_score"], results.get("unexplained_share", 0)),
        "zero_share": (cells == 0).mean(axis=0),
    }
