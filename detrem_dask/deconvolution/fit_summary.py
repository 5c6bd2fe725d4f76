"""`deconvolve`'s result: its tables, and what the user is told about it."""

import logging

import numpy as np

from detrem_dask.deconvolution.fits import NOT_CONVERGED, NOT_FITTED
from detrem_dask.deconvolution.least_squares import music_math
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.signature_math import most_similar
from detrem_dask.engine.storage import Store
from detrem_dask.errors import InputError, some
from detrem_dask.io.tsv import matrix_tsv, tsv

logger = logging.getLogger(__name__)

_NEARLY_IDENTICAL = 0.98


def fraction_table(name: str, store: Store) -> bytes:
    return matrix_tsv("sample", store.labels("sample"), store.labels("cell_type"), store.read(name))


def checks_table(store: Store) -> bytes:
    """With the ends of each type's intervals, if the method gives them."""
    samples, types = store.labels("sample"), store.labels("cell_type")
    columns = {name: store.read(name) for name in ("status", "fit_score", "outlier", "r_squared")}
    for name in store.plan.arrays:
        if name.endswith(("_lower", "_upper")):
            ends = zip(types, store.read(name).T, strict=True)
            columns |= {f"{name}:{cell_type}": values for cell_type, values in ends}
    rows = zip(samples, *(values.tolist() for values in columns.values()), strict=True)
    return tsv(["sample", *columns], rows)


def describe_problem(problem: Problem, method: str, fixed_genes: list[str] | None) -> None:
    names, profiles = problem.types.names, problem.profiles
    logger.info(
        "Genes: %s shared, %s in use", f"{problem.shared_genes:,}", f"{len(problem.genes):,}"
    )
    if absent := sorted(set(fixed_genes) - set(problem.genes)) if fixed_genes else None:
        logger.warning("The earlier result has genes that this fit lacks: %s", some(absent))
    if (
        problem.types.reference.plan.attributes["source_kind"] != "signature"
        and 1 in profiles.subjects
    ):
        logger.warning(
            "Seen in one subject only: %s. %s",
            some(np.array(names)[profiles.subjects == 1]),
            "The variance between subjects is borrowed from the other types."
            if profiles.subjects.max() > 1 and method in ("detrem", "music")
            else "The variance between subjects is unknown.",
        )
    for a, b, similarity in most_similar(profiles.abundance, _NEARLY_IDENTICAL):
        logger.warning(
            f"{names[a]!r} and {names[b]!r} are nearly identical (their log profiles correlate at "
            f"{similarity:.3f}), so only their sum is reliable. --merge-types joins them."
        )


def describe_fits(store: Store) -> None:
    samples, types = store.labels("sample"), store.labels("cell_type")
    status, scores = store.read("status"), store.read("fit_score")
    fitted = status != NOT_FITTED
    if not fitted.any():
        raise InputError(
            f"No sample could be fitted: each expresses fewer than {max(2, len(types))} of the "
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
    if store.plan.attributes["cell_fractions_are_rna_fractions"]:
        logger.warning(
            "The reference's types all have one sum, so cell sizes are unknown, and the cell "
            "fractions are only RNA fractions. --cell-sizes gives sizes."
        )
    lines = {"Mean RNA fractions": np.nanmean(store.read("rna_fraction"), axis=0)}
    if (zeros := store.read("zero_share")).any():
        lines["Share of estimates that are 0"] = zeros
    if "held_out_rmse" in store:
        lines["RMSE on held-out subjects"] = store.read("held_out_rmse")
    for title, values in lines.items():
        entries = (f"{name} {value:.3f}" for name, value in zip(types, values, strict=True))
        logger.info("%s: %s", title, ", ".join(entries))
