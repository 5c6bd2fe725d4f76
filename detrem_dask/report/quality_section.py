"""The report's checks of a deconvolution, which need no truth."""

import numpy as np

from detrem_dask.deconvolution.check_math import MUCH_UNEXPLAINED
from detrem_dask.deconvolution.fit_summary import verdict_warnings
from detrem_dask.deconvolution.fits import CONVERGED
from detrem_dask.engine.storage import Arrays
from detrem_dask.plotting import quality_plots
from detrem_dask.report.elements import (
    Block,
    Heading,
    Image,
    Section,
    Text,
    TextTable,
    counted,
    listed,
    number,
    percent,
)

_SAMPLES_SHOWN = 200
_OFTEN_ZERO = 0.25


def section(store: Arrays) -> Section:
    result = Section("Quality checks")
    result.cautions += verdict_warnings(store)
    _check_samples(store, result)
    if "reference_weight" in store:
        result.blocks += [Heading("References"), *_references(store)]
    result.blocks += [Heading("By cell type"), *_by_type(store)]
    zeros = zip(store.labels("cell_type"), store.read("zero_share"), strict=True)
    if often := [f"{name} ({share:.0%})" for name, share in zeros if share >= _OFTEN_ZERO]:
        result.cautions.append(
            f"The estimate is exactly 0 in many samples for {listed(often)}. Such a type is "
            "absent, or the reference does not match it."
        )
    caption = (
        "How much higher each gene is in the bulk data than in the reference, against the median "
        "gene. The wider the spread, the more the two platforms or tissues differ."
    )
    result.blocks += [Heading("Gene bias"), Image.of(quality_plots.gene_bias(store), caption)]
    return result


def _check_samples(store: Arrays, result: Section) -> None:
    samples = store.labels("sample")
    scores, status, is_outlier = map(store.read, ("fit_score", "status", "outlier"))
    flagged = np.flatnonzero(is_outlier | (status != CONVERGED))
    flagged = flagged[np.argsort(np.nan_to_num(scores[flagged], nan=-1), kind="stable")]
    text = (
        "A sample’s fit score is the correlation between its marker genes and the fitted mixture "
        "of the reference, on a log scale: 1 is a perfect fit. An outlier’s is low, or far below "
        "the others’."
    )
    if len(known := scores[np.isfinite(scores)]):
        text += f" The median is {number(np.median(known))}, and the lowest {number(known.min())}."
    if not len(flagged):
        text += " Every sample was fitted, and none is an outlier."
    figure = quality_plots.fit_scores(store)
    result.blocks += [Text(text), Image.of(figure, "How well the reference explains each sample.")]
    problems = np.where(status == CONVERGED, "outlier", status)
    if "unexplained_share" in store:
        shares = store.read("unexplained_share")
        result.blocks.append(_unexplained(shares))
        for i in np.flatnonzero(shares > MUCH_UNEXPLAINED):
            problems[i] = f"outlier: {percent(shares[i])} of its RNA is unexplained"
    if len(flagged):
        rows = [[samples[i], number(scores[i]), problems[i]] for i in flagged[:_SAMPLES_SHOWN]]
        folded = f"The {len(rows)} doubtful samples that fit worst" if len(rows) > 10 else ""
        result.blocks.append(TextTable(["Sample", "Fit score", "Problem"], rows, "lrl", folded))
        result.cautions.append(
            f"The proportions are doubtful or missing for {len(flagged):,} of "
            f"{counted(len(samples), 'sample')}: {listed([samples[i] for i in flagged], 5)}."
        )


def _unexplained(shares: np.ndarray) -> Text:
    return Text(
        f"The reference leaves {percent(np.nanmean(shares))} of a sample’s RNA unexplained on "
        f"average, and {percent(np.nanmax(shares))} at most. This is relative to the samples that "
        "it explains best, so cells that every sample has in equal measure are not counted. "
        "Proportions are shares of the rest."
    )


def _references(store: Arrays) -> list[Block]:
    scores, weights = map(store.read, ("reference_fit_score", "reference_weight"))
    rows = zip(store.labels("reference"), map(number, scores), map(percent, weights), strict=True)
    return [
        TextTable(["Reference", "Median fit score", "Weight"], list(rows), "lrr"),
        Text(
            "References are numbered in the order given. Each was fitted alone, and the "
            "proportions are their weighted mean. The gene bias below is the best one’s."
        ),
    ]


def _by_type(store: Arrays) -> list[Block]:
    arrays, notes = store.plan.arrays, []
    columns = {"Samples estimated at 0": list(map(percent, store.read("zero_share")))}
    if "verdict" in arrays:
        columns["Verdict"] = store.labels("verdict")
        columns["Detection limit"] = list(map(percent, store.read("detection_limit")))
        notes.append(
            "Below its detection limit, a share of the RNA, other types supply most of a type’s "
            "best markers. A type under a low limit is absent; one under a high limit is "
            "undetectable, and may be there."
        )
    if "rna_fraction_lower" in arrays:
        width = store.read("rna_fraction_upper") - store.read("rna_fraction_lower")
        columns["Width of the 90% interval"] = list(map(percent, np.nanmedian(width, axis=0)))
        notes.append("The width is the median sample’s, as a share of its RNA.")
    if "held_out_rmse" in arrays:
        columns["Held-out RMSE"] = [number(value, 3) for value in store.read("held_out_rmse")]
        columns["Held-out r"] = list(map(number, store.read("held_out_pearson")))
        notes.append(
            "Held-out scores are from mixtures of subjects left out of the reference. These have "
            "no platform bias, so real errors are larger."
        )
    rows = list(zip(store.labels("cell_type"), *columns.values(), strict=True))
    table = TextTable(["Cell type", *columns], rows, "l" + "r" * len(columns))
    return [table, Text(" ".join(notes))] if notes else [table]
