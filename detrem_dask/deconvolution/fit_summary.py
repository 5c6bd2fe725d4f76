"""`deconvolve`'s result: its tables, and what the user is told about it."""

import logging

import numpy as np

from detrem_dask.deconvolution.check_math import MUCH_UNEXPLAINED
from detrem_dask.deconvolution.fits import NOT_CONVERGED, NOT_FITTED
from detrem_dask.deconvolution.least_squares import music_math
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.signature_math import most_similar
from detrem_dask.deconvolution.verdict_math import ABSENT, FAILED_SCORE, UNDETECTABLE, UNRELIABLE
from detrem_dask.engine.storage import Arrays, Store
from detrem_dask.errors import some
from detrem_dask.io.tsv import matrix_tsv, tsv

logger = logging.getLogger(__name__)

_NEARLY_IDENTICAL = 0.98
_VERDICTS = {
    UNRELIABLE: "The proportions of {} are unreliable, since the best markers contradict them. "
    "Try another reference.",
    UNDETECTABLE: "The reference's markers are too weak to detect {} in this cohort, so a low "
    "estimate does not mean absence. Join each with a similar type by --merge-types, or use a "
    "reference with more genes.",
    ABSENT: "The cohort appears to lack {}: the markers are good, and are not expressed. "
    "--cell-types can leave such a type out.",
}


def fraction_table(name: str, store: Store) -> bytes:
    return matrix_tsv("sample", store.labels("sample"), store.labels("cell_type"), store.read(name))


def checks_table(store: Store) -> bytes:
    """With the ends of each type's intervals, if the method gives them."""
    samples, types = store.labels("sample"), store.labels("cell_type")
    names = ("status", "fit_score", "outlier", "r_squared", "unexplained_share")
    columns = {name: store.read(name) for name in names if name in store}
    for name in store.plan.arrays:
        if name.endswith(("_lower", "_upper")):
            ends = zip(types, store.read(name).T, strict=True)
            columns |= {f"{name}:{cell_type}": values for cell_type, values in ends}
    rows = zip(samples, *(values.tolist() for values in columns.values()), strict=True)
    return tsv(["sample", *columns], rows)


def types_table(store: Store) -> bytes:
    names = ("cell_type", "verdict", "detection_limit", "zero_share")
    return tsv(list(names), zip(*(store.read(name).tolist() for name in names), strict=True))


def verdict_warnings(store: Arrays) -> list[str]:
    """For the log and for the report. A result of 0.1.0 has no verdicts."""
    if "verdict" not in store:
        return []
    types, verdicts = np.array(store.labels("cell_type")), store.read("verdict")
    if (score := np.median(np.nan_to_num(store.read("fit_score")))) < FAILED_SCORE and all(
        verdicts == UNRELIABLE
    ):
        return [
            f"The reference does not fit this cohort: the median fit score is {score:.2f}, where "
            f"{FAILED_SCORE} is the least for usable proportions. Do not rely on any type's. Try a "
            "reference from the same tissue, with all of its main cell types."
        ]
    return [
        sentence.format(some(types[verdicts == verdict], 64))
        for verdict, sentence in _VERDICTS.items()
        if verdict in verdicts
    ]


def describe_problem(problem: Problem, method: str, fixed_genes: list[str] | None) -> None:
    names, profiles = problem.types.names, problem.profiles
    logger.info(
        f"The cohort and the reference share {problem.shared_genes:,} genes, of which "
        f"{len(problem.genes):,} are in use."
    )
    if absent := sorted(set(fixed_genes) - set(problem.genes)) if fixed_genes else None:
        logger.warning("The earlier result has genes that this fit lacks: %s", some(absent))
    if (
        problem.types.reference.plan.attributes["source_kind"] != "signature"
        and 1 in profiles.subjects
    ):
        logger.warning(
            "The reference has %s from one subject only. %s",
            some(np.array(names)[profiles.subjects == 1]),
            "The variance between subjects is borrowed from the other types."
            if profiles.subjects.max() > 1 and method in ("detrem", "music")
            else "The variance between subjects is unknown.",
        )
    if problem.coverage.is_partial:
        logger.info(
            "The reference has only markers, so a type's sum over them is not taken for its RNA."
            if problem.types.reference.plan.attributes["source_kind"] == "signature"
            else "The reference has few genes. RNA fractions are of those genes' RNA alone, "
            "unless --cell-sizes gives each type's whole RNA per cell."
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
    for is_flagged, consequence in (
        (~fitted, "could not be fitted, and have missing proportions"),
        (
            status == NOT_CONVERGED,
            f"did not converge in {music_math.MOST_FITS:,} fits, and are unreliable",
        ),
        (fitted & store.read("outlier"), "fit the reference poorly, and are flagged as outliers"),
    ):
        if flagged := [samples[i] for i in np.flatnonzero(is_flagged)]:
            logger.warning(f"{len(flagged):,} of the samples {consequence} ({some(flagged)}).")
    if "unexplained_share" in store:
        shares = store.read("unexplained_share")
        mean, most = np.nanmean(shares), np.nanmax(shares)
        logger.info(f"Unexplained share of RNA: mean {mean:.2f}, highest {most:.2f}")
        if foreign := [samples[i] for i in np.flatnonzero(shares > MUCH_UNEXPLAINED)]:
            logger.warning(
                f"Over {MUCH_UNEXPLAINED:.0%} of the RNA is unexplained in {some(foreign)}, which "
                "may hold cells that the reference lacks. Proportions are shares of the rest."
            )
    if "reference_weight" in store:
        weights = zip(store.labels("reference"), store.read("reference_weight"), strict=True)
        logger.info("References' weights: %s", ", ".join(f"{n} {w:.2f}" for n, w in weights))
    if len(scores := scores[np.isfinite(scores)]):
        logger.info("Fit score: median %.2f, lowest %.2f", np.median(scores), scores.min())
    if store.plan.attributes["cell_fractions_are_rna_fractions"]:
        logger.warning(
            "The reference's types all have one sum, or it lists only markers. So cell sizes are "
            "unknown, and the cell fractions are only RNA fractions. --cell-sizes gives sizes."
        )
    for warning in verdict_warnings(store):
        logger.warning(warning)
    lines = {"Mean RNA fractions": np.nanmean(store.read("rna_fraction"), axis=0)}
    if (zeros := store.read("zero_share")).any():
        lines["Share of estimates that are 0"] = zeros
    if "held_out_rmse" in store:
        lines["RMSE on held-out subjects"] = store.read("held_out_rmse")
    for title, values in lines.items():
        entries = (f"{name} {value:.3f}" for name, value in zip(types, values, strict=True))
        logger.info("%s: %s", title, ", ".join(entries))
