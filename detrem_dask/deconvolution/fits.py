"""Each sample's cell-type proportions by any method, mapped over chunks of samples."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from detrem_dask.data.cell_types import sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.deconvolution import check_math
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.deconvolver import BY_TYPE, Estimator, Request, penalty_variable
from detrem_dask.deconvolution.least_squares.least_squares_estimator import (
    Detrem,
    LeastSquares,
    Scdc,
)
from detrem_dask.deconvolution.marker_math import mean_ratio_markers
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust.robust_estimator import Robust
from detrem_dask.deconvolution.svr.svr_estimator import Svr
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.store import Store, Variable

ESTIMATORS: dict[str, Estimator] = {
    "detrem": Detrem(),
    "music": LeastSquares(),
    "nnls": LeastSquares(reweighted=False),
    "scdc": Scdc(),
    "svr": Svr(),
    "robust": Robust(),
}
CONVERGED, NOT_CONVERGED, NOT_FITTED = "converged", "not converged", "not fitted"

_RESULTS = {
    "cell_fraction": Variable(BY_TYPE, "Share of the sample's cells"),
    "rna_fraction": Variable(BY_TYPE, "Share of the sample's RNA"),
    "r_squared": Variable(("sample",), "Share of the sample's variance over genes explained"),
    "fit_score": Variable(("sample",), "Correlation of markers' logs with the fitted mixture's"),
    "outlier": Variable(("sample",), "Whether the fit score is poor", "bool"),
    "iterations": Variable(("sample",), "Weighted fits made", "int32"),
    "status": Variable(("sample",), "converged, not converged or not fitted", "str"),
    "zero_share": Variable(("cell_type",), "Share of the fitted samples whose estimate is 0"),
}


def begin_fits(
    job: Job,
    store: Store,
    cohort: Cohort,
    problem: Problem,
    options: DeconvolveCommand,
    earlier: Store | None = None,
    further: Mapping[str, Variable] | None = None,
) -> None:
    """Make the method's cohort-level quantities, and write the plan that `finish_fits` runs."""
    estimator, types = ESTIMATORS[options.method], problem.types.names
    rna_per_cell = _rna_per_cell(problem, earlier)
    if options.top_markers and not estimator.selects_markers:
        problem = problem.narrowed(
            mean_ratio_markers(problem.profiles.abundance, options.top_markers)
        )
    samples, genes, profiles = len(cohort.samples), len(problem.genes), problem.profiles
    # A sample's row of the cohort, its genes in use, and their weights
    sample_bytes = 8 * (len(cohort.genes) + 2 * genes)
    chunk = job.block(store, "chunk", estimator.largest_chunk, sample_bytes)
    chunks = block_count(samples, chunk)
    own = estimator.prepare(Request(job, cohort, problem, options, earlier))
    job.budget(
        *(store, "Deconvolution", f"{chunks:,} chunks of {chunk} samples × {genes:,} genes"),
        memory=min(chunk, samples) * sample_bytes,
        disk=8 * samples * (genes * options.gene_weights + 12 * len(types)),
    )
    scored = mean_ratio_markers(profiles.abundance, check_math.SCORE_MARKERS)
    variables = _RESULTS | {
        "signature": Variable(
            ("cell_type", "gene"),
            "Expected counts in one cell",
            values=profiles.signature,
            compressed=False,
        ),
        "cell_size": Variable(("cell_type",), "Counts in one cell", values=profiles.cell_size),
        "rna_per_cell": Variable(("cell_type",), "Over the genes in use", values=rna_per_cell),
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
        **estimator.results,
        **own,
        **(further or {}),
    }
    if options.gene_weights:
        variables["gene_weight"] = Variable(
            ("sample", "gene"), "Weight in the last fit; NaN if left out", chunks={"sample": chunk}
        )
    store.begin(
        labels={
            "sample": cohort.samples,
            "cell_type": types,
            "gene": problem.genes,
            "cohort_gene": len(cohort.genes),
            **dict.fromkeys(("cell_type_a", "cell_type_b"), len(types)),
        },
        variables=variables,
        steps={"fit": chunks, "collect": 1},
        layout={"chunk": chunk, "samples": samples},
        attributes={"cell_fractions_are_rna_fractions": not problem.sizes_known},
    )


def finish_fits(job: Job, store: Store, cohort: Cohort, label: str) -> None:
    job.runner.run(store, "fit", partial(_fit_chunk, cohort), label)
    job.runner.run(store, "collect", _collect, "Collecting proportions", here=True)


def _rna_per_cell(problem: Problem, earlier: Store | None) -> np.ndarray:
    """Over the genes in use before --top-markers, which an earlier result no longer lists."""
    if earlier is not None and problem.has_profiles_of(earlier):
        share = earlier.read("rna_per_cell") / earlier.read("cell_size")
        return share * problem.profiles.cell_size
    return problem.profiles.signature.sum(axis=1)


def _fit_chunk(cohort: Cohort, store: Store, index: int) -> None:
    settings, signature = store.plan["settings"], store.read("signature")
    samples = block_slice(index, store.layout["samples"], store.layout["chunk"])
    bulk = cohort.read(samples, slice(None))
    bulk = sum_genes(bulk, store.read("gene_position"), signature.shape[1])
    fit = ESTIMATORS[settings["method"]].fit(store, signature, bulk)
    fitted = fit.cells.sum(axis=1) > 0
    cells = np.where(fitted[:, None], fit.cells, np.nan)
    rna, scored = cells * store.read("rna_per_cell"), store.read("is_scored")
    results = {
        "cell_fraction": cells / cells.sum(axis=1, keepdims=True),
        "rna_fraction": rna / rna.sum(axis=1, keepdims=True),
        "r_squared": np.where(fitted, fit.r_squared, np.nan),
        "fit_score": check_math.fit_scores(bulk[:, scored], cells @ signature[:, scored]),
        "iterations": np.broadcast_to(fit.iterations, len(bulk)),
        "status": np.where(fitted, np.where(fit.converged, CONVERGED, NOT_CONVERGED), NOT_FITTED),
        **{name: np.where(fitted[:, None], values, np.nan) for name, values in fit.own.items()},
    }
    store.save("fit", index, _as_rows(results))
    if settings["gene_weights"] and fit.weights:
        weights = fit.weights()
        store.write("gene_weight", samples, np.where(weights > 0, weights, np.nan))


def _as_rows(columns: dict[str, np.ndarray]) -> np.ndarray:
    """One structured array, with a row for each sample."""
    fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    rows = np.empty(len(columns["status"]), fields)
    for name, values in columns.items():
        rows[name] = values
    return rows


def _collect(store: Store, _: int) -> None:
    """Per-sample results are small, so each becomes one chunk."""
    rows = np.concatenate([store.load("fit", i) for i in range(store.plan["steps"]["fit"])])
    for name in rows.dtype.names or ():
        values = rows[name]
        store.write(name, ..., values.astype(object) if values.dtype.kind == "U" else values)
    store.write("outlier", ..., check_math.outliers(rows["fit_score"]))
    fitted = max(1, (rows["status"] != NOT_FITTED).sum())
    store.write("zero_share", ..., (rows["cell_fraction"] == 0).sum(axis=0) / fitted)
