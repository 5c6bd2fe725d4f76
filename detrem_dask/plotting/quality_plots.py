"""Figures that judge a deconvolution without a truth."""

import numpy as np
from matplotlib.ticker import MaxNLocator, NullFormatter

from detrem_dask.engine.storage import Arrays
from detrem_dask.plotting.style import (
    ACCENT,
    INK,
    Figure,
    colours,
    dots,
    panels,
    single_panel,
    styled,
)


@styled
def fit_scores(store: Arrays) -> Figure:
    """A histogram over samples, with the outliers apart."""
    scores, is_outlier = store.read("fit_score"), store.read("outlier")
    is_known = np.isfinite(scores)
    figure, axes = single_panel(6, 2.1)
    axes.hist(
        [scores[is_known & ~is_outlier], scores[is_known & is_outlier]],
        80,
        range=(scores[is_known].min(initial=0.95) - 0.05, 1),
        stacked=True,
        color=[colours(1)[0], ACCENT],
        label=["Others", "Outlier"],
    )
    if (is_known & is_outlier).any():
        axes.legend()
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="Fit score", ylabel="Samples")
    return figure


@styled
def gene_bias(store: Arrays) -> Figure:
    """Each gene's bulk level over the reference's, against the median gene's."""
    bias = store.read("gene_bias")
    level = store.read("signature").mean(axis=0)
    is_known = np.isfinite(bias) & (bias > 0) & (level > 0)
    bias, level = np.log2(bias[is_known]), level[is_known]
    bias -= np.median(bias)
    figure, (spread, by_level) = panels(["", ""], height=2.3)
    figure.set_figwidth(8)
    ends = bias.min(initial=-1), bias.max(initial=1)  # So that a slight bias looks slight
    spread.hist(bias, 81, range=ends, color=colours(1)[0])
    spread.set(xlabel="Bulk over reference, log2", ylabel="Genes")
    dots(by_level, level, bias, colours(1)[0])
    by_level.axhline(0, color=INK, linewidth=0.7)
    by_level.set(xscale="log", ylim=ends)
    # The usual labels of a log axis are mathematical text, which is switched off.
    by_level.xaxis.set_major_formatter("{x:g}")
    by_level.xaxis.set_minor_formatter(NullFormatter())
    by_level.set(xlabel="Mean counts in a reference cell", ylabel="Bulk over reference, log2")
    return figure
