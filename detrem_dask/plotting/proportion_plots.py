"""Figures of a deconvolution."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from detrem_dask.evaluation.proportion_scores import score_proportions
from detrem_dask.plotting.fractions import Fractions
from detrem_dask.plotting.style import (
    INK,
    Figure,
    colours,
    dots,
    panels,
    short,
    single_panel,
    styled,
)

_MOST_NAMED_SAMPLES = 60
_MOST_BARS = 2000  # More would be thinner than a pixel.


@styled
def composition(fractions: Fractions, groups: pd.Series | None = None) -> Figure:
    """A stacked bar for each sample, in order of the most abundant type within each group."""
    table = fractions.table if groups is None else fractions.table.loc[groups.index]
    palette = dict(zip(table, colours(table.shape[1]), strict=True))
    table = table[table.mean().sort_values(ascending=False, kind="stable").index]
    table = table.sort_values(table.columns[0], ascending=False, kind="stable")
    if groups is not None:
        table = table.loc[groups[table.index].sort_values(kind="stable").index]
    count, step = len(table), -(-len(table) // _MOST_BARS)
    legend_columns = -(-table.shape[1] // 16)
    figure, axes = single_panel(7 + 2 * legend_columns, 3.2)
    shown = table.iloc[[*range(0, count, step), count - 1]]
    layers = axes.stackplot(
        [*range(0, count, step), count],
        shown.to_numpy().T,
        colors=[palette[name] for name in table],
        step="post",
        linewidth=0,
    )
    figure.legend(
        layers[::-1],
        [short(name) for name in table.columns[::-1]],
        loc="outside right upper",
        ncols=legend_columns,
    )
    axes.set(xlim=(0, count), ylim=(0, 1), ylabel=fractions.name, xticks=[])
    axes.set_xlabel(f"{count:,} samples, by their share of {short(table.columns[0])}")
    if groups is not None:
        sizes = groups.value_counts().sort_index()
        ends = sizes.cumsum()
        axes.vlines(ends.iloc[:-1], 0, 1, color="white", linewidth=2)
        slant: Any = {"rotation": 20, "ha": "right"} if len(sizes) > 2 else {}
        axes.set_xticks(ends - sizes / 2, [short(name) for name in sizes.index], **slant)
    elif count <= _MOST_NAMED_SAMPLES:
        axes.vlines(range(1, count), 0, 1, color="white", linewidth=1)
        names = [short(name) for name in table.index]
        axes.set_xticks(np.arange(count) + 0.5, names, rotation=90, fontsize=7)
        figure.set_figheight(4)
    return figure


@styled
def by_group(fractions: Fractions, groups: pd.Series) -> Figure:
    """For each type, a box and the samples of each group."""
    parts = dict(list(fractions.table.loc[groups.index].groupby(groups)))
    figure, axes = panels(list(fractions.table), height=2.9)
    generator = np.random.default_rng(0)
    for panel, name, colour in zip(axes, fractions.table, colours(len(axes)), strict=True):
        values = [part[name].to_numpy() for part in parts.values()]
        places = np.repeat(np.arange(len(parts)), list(map(len, values)))
        jitter = generator.uniform(-0.22, 0.22, len(places))
        dots(panel, places + jitter, np.concatenate(values), colour)
        panel.boxplot(
            values,
            positions=range(len(parts)),
            widths=0.6,
            showfliers=False,
            medianprops={"color": INK, "linewidth": 1.6},
        )
        names = [short(group) for group in parts]
        panel.set_xticks(range(len(parts)), names, rotation=40, ha="right", rotation_mode="anchor")
    figure.supylabel(fractions.name)
    return figure


@styled
def against_truth(estimate: Fractions, truth: pd.DataFrame) -> Figure:
    """For each type, the estimate over the truth, with the line on which they agree."""
    types = list(estimate.table)
    scores = score_proportions(estimate.table.to_numpy(), truth[types].to_numpy(), types)
    figure, axes = panels(types)
    for k, (panel, name, colour) in enumerate(zip(axes, types, colours(len(axes)), strict=True)):
        most = 1.05 * max(truth[name].max(), estimate.table[name].max(), 0.01)
        dots(panel, truth[name], estimate.table[name], colour)
        panel.plot([0, most], [0, most], color=INK, linewidth=0.7)
        panel.set(xlim=(-0.03 * most, most), ylim=(-0.03 * most, most))
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.yaxis.set_major_locator(MaxNLocator(4))
        text = f"CCC {scores['ccc'].iloc[k]:.2f}\nRMSE {scores['rmse'].iloc[k]:.3f}"
        panel.text(0.05, 0.97, text, transform=panel.transAxes, va="top", fontsize=8)
    figure.supxlabel(f"{estimate.name}, true")
    figure.supylabel(f"{estimate.name}, estimated")
    return figure
