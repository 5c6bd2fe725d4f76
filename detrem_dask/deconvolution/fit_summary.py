"""`deconvolve`'s result: its plan, its tables, and what the user is told about it."""

import logging

import numpy as np

from detrem_dask.data.cell_types import choose_types
from detrem_dask.data.cohort import Cohort
from detrem_dask.deconvolution.deconvolve_options import (
    DeconvolutionOptions,
    DeconvolveCommand,
    TypeOptions,
)
from detrem_dask.deconvolution.fits import (
    ESTIMATORS,
    NOT_CONVERGED,
    NOT_FITTED,
    begin_fits,
    finish_fits,
)
from detrem_dask.deconvolution.held_out import score_held_out
from detrem_dask.deconvolution.least_squares import music_math
from detrem_dask.deconvolution.problem import Problem, pose_problem
from detrem_dask.deconvolution.signature_math import most_similar
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, open_result
from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tsv import matrix_tsv, tsv

logger = logging.getLogger(__name__)

NAME = "deconvolution.zarr"
TABLES = {"cell_fraction": "cell_fractions.tsv", "rna_fraction": "rna_fractions.tsv"}
CHECKS = "sample_checks.tsv"
_NEARLY_IDENTICAL = 0.98


def plan_fits(job: Job, cohort: Cohort, reference: Store, options: DeconvolveCommand) -> Store:
    """Check the inputs and begin the store, which `run_fits` finishes."""
    earlier = _earlier_result(options)
    recipe = Recipe.of(
        *("deconvolution", options, DeconvolutionOptions, TypeOptions, TableOptions),
        bulk=cohort.content,
        reference=reference.fingerprint,
        penalty=earlier.fingerprint if earlier and options.penalty is not None else None,
        bias=earlier.fingerprint if earlier and options.bias is not None else None,
    )
    store = job.workspace.result(recipe, NAME, (*TABLES.values(), CHECKS))
    if not job.runner.is_whole(store):
        types, adapt = choose_types(reference, options), ESTIMATORS[options.method].profiles
        fixed_genes = earlier.labels("gene") if earlier else None
        problem = pose_problem(job, cohort, types, options, adapt, fixed_genes)
        _describe_problem(problem, options.method, fixed_genes)
        if options.markers is not None:
            logger.warning(
                "With --markers, RNA fractions are shares of those genes' RNA alone. For a "
                "network, which needs shares of all RNA, prefer --top-markers."
            )
        scores = score_held_out(job, problem, options, recipe) if options.held_out else {}
        begin_fits(job, store, cohort, problem, options, earlier, scores)
    return store


def run_fits(job: Job, store: Store, cohort: Cohort) -> Store:
    """Fit the samples that are not fitted yet, and publish the store with its tables."""
    finish_fits(job, store, cohort, "Deconvolution")
    samples, types = cohort.samples, store.labels("cell_type")
    fractions = {name: store.read(name) for name in TABLES}
    _describe_samples(store, samples, len(types))
    _describe_types(store, types, fractions["rna_fraction"])
    tables = {TABLES[n]: matrix_tsv("sample", samples, types, v) for n, v in fractions.items()}
    return job.publish(store, tables | {CHECKS: _checks_table(store, samples, types)})


def _checks_table(store: Store, samples: list[str], types: list[str]) -> bytes:
    """With the ends of each type's intervals, if the method gives them."""
    columns = {name: store.read(name) for name in ("status", "fit_score", "outlier", "r_squared")}
    for name in store.plan["arrays"]:
        if name.endswith(("_lower", "_upper")):
            ends = zip(types, store.read(name).T, strict=True)
            columns |= {f"{name}:{cell_type}": values for cell_type, values in ends}
    rows = zip(samples, *(values.tolist() for values in columns.values()), strict=True)
    return tsv(["sample", *columns], rows)


def _earlier_result(options: DeconvolveCommand) -> Store | None:
    for flag, location in (("--penalty", options.penalty), ("--bias", options.bias)):
        if location is not None:
            if not isinstance(location, str):
                raise InputError(f"{flag} takes a folder, or a result exactly as it was returned.")
            store = open_result(location, "deconvolution")
            if store.plan["settings"]["method"] != options.method:
                raise InputError(f"{flag} {location} was not made with --method {options.method}.")
            return store
    return None


def _describe_problem(problem: Problem, method: str, fixed_genes: list[str] | None) -> None:
    names, profiles = problem.types.names, problem.profiles
    logger.info(
        "Genes: %s shared, %s in use", f"{problem.shared_genes:,}", f"{len(problem.genes):,}"
    )
    if absent := sorted(set(fixed_genes) - set(problem.genes)) if fixed_genes else None:
        logger.warning("The earlier result has genes that this fit lacks: %s", some(absent))
    if problem.types.reference.facts["source_kind"] != "signature" and 1 in profiles.subjects:
        logger.warning(
            "Seen in one subject only: %s. %s",
            some(np.array(names)[profiles.subjects == 1]),
            "The variance between subjects is borrowed from the other types."
            if profiles.subjects.max() > 1 and method in ("detrem", "music")
            else "The variance between subjects is unknown.",
        )
    for a, b, similarity in most_similar(profiles.abundance, _NEARLY_IDENTICAL):
        logger.warning(
            "%r and %r are nearly identical (their log profiles correlate at %.3f), so only their "
            "sum is reliable. --merge-types joins them.",
            *(names[a], names[b], similarity),
        )


def _describe_samples(store: Store, samples: list[str], types: int) -> None:
    status, scores = store.read("status"), store.read("fit_score")
    fitted = status != NOT_FITTED
    if not fitted.any():
        raise InputError(
            f"No sample could be fitted: each expresses fewer than {max(2, types)} of the "
            "genes in use."
        )
    for is_flagged, consequence in (
        (~fitted, "could not be fitted, and have missing proportions"),
        (
            status == NOT_CONVERGED,
            f"did not converge in {music_math.MOST_FITS:,} fits, and are unreliable",
        ),
        (fitted & store.read("outlier"), "fit the reference poorly, and are flagged as outliers"),
    ):
        if flagged := [samples[i] for i in np.flatnonzero(is_flagged)]:
            logger.warning("%d samples %s: %s", len(flagged), consequence, some(flagged))
    if len(scores := scores[np.isfinite(scores)]):
        logger.info("Fit score: median %.2f, lowest %.2f", np.median(scores), scores.min())


def _describe_types(store: Store, types: list[str], rna: np.ndarray) -> None:
    if store.facts["cell_fractions_are_rna_fractions"]:
        logger.warning(
            "The reference's types all have one sum, so cell sizes are unknown, and the cell "
            "fractions are only RNA fractions. --cell-sizes gives sizes."
        )
    lines = {"Mean RNA fractions": np.nanmean(rna, axis=0)}
    if (zeros := store.read("zero_share")).any():
        lines["Share of estimates that are 0"] = zeros
    if "held_out_rmse" in store.plan["arrays"]:
        lines["RMSE on held-out subjects"] = store.read("held_out_rmse")
    for title, values in lines.items():
        entries = (f"{name} {value:.3f}" for name, value in zip(types, values, strict=True))
        logger.info("%s: %s", title, ", ".join(entries))
