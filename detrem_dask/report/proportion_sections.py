"""The report's sections on a deconvolution: proportions, groups, truth and quality."""

import pandas as pd

from detrem_dask.engine.storage import Arrays
from detrem_dask.plotting import proportion_plots
from detrem_dask.plotting.fractions import Fractions, beside_truth, read_fractions, read_groups
from detrem_dask.report import quality_section
from detrem_dask.report.elements import (
    Block,
    Heading,
    Image,
    Section,
    Text,
    TextTable,
    counted,
    listed,
    percent,
)
from detrem_dask.report.report_options import ReportCommand

_TYPES_NAMED = 5


def sections(store: Arrays, options: ReportCommand, is_tested: bool) -> list[Section]:
    fractions = read_fractions(store, options.fractions)
    table = fractions.table
    groups = None if options.group is None else read_groups(list(table.index), options)
    section = Section("Proportions", _summary(store, fractions))
    means = table.mean().sort_values(ascending=False, kind="stable")
    shares = listed([f"{name} {percent(mean)}" for name, mean in means.items()], _TYPES_NAMED)
    section.findings.append(
        f"Mean s{fractions.name[1:]} over {counted(len(table), 'sample')}: {shares}."
    )
    figure = proportion_plots.composition(fractions, groups)
    section.blocks.append(Image.of(figure, "The estimated composition of each sample."))
    if groups is not None:
        section.blocks += _by_group(fractions, groups, is_tested)
    if options.truth is not None:
        figure = proportion_plots.against_truth(*beside_truth(store, options))
        caption = "Each dot is a sample. CCC, the concordance, is 1 if all dots lie on the line."
        section.blocks += [Heading("Against the truth"), Image.of(figure, caption)]
    return [section, quality_section.section(store)]


def _summary(store: Arrays, shown: Fractions) -> list[Block]:
    both = {own.name: own.table for own in (read_fractions(store, k) for k in ("cell", "rna"))}
    low, high = (shown.table.quantile(level) for level in (0.05, 0.95))
    rows = [
        [
            name,
            *(percent(table[name].mean()) for table in both.values()),
            f"{percent(low[name])} to {percent(high[name])}",
        ]
        for name in shown.table
    ]
    header = [
        "Cell type",
        *(f"{name}, mean" for name in both),
        f"{shown.name}, 5th to 95th percentile",
    ]
    note = (
        "A type with large cells has a larger share of the RNA than of the cells. Networks use "
        "the share of RNA."
        if len(both) > 1
        else "The reference does not give cell sizes, so only shares of RNA are known."
    )
    return [TextTable(header, rows, "l" + "r" * (len(header) - 1)), Text(note)]


def _by_group(fractions: Fractions, groups: pd.Series, is_tested: bool) -> list[Block]:
    parts = fractions.table.loc[groups.index].groupby(groups)
    means, sizes = parts.mean(), parts.size()
    header = ["Cell type", *(f"{name} (n = {size:,})" for name, size in sizes.items())]
    rows = [[name, *map(percent, means[name])] for name in means]
    caption = "Each dot is a sample, and each box holds the middle half of a group."
    advice = Text(
        "These are plain means. To test them, and add the result to this report:",
        "detrem-dask associate DIR --samples SHEET --trait COLUMN --out DIR\n"
        "detrem-dask report DIR",
    )
    return [
        Heading(f"By {groups.name}"),
        Image.of(proportion_plots.by_group(fractions, groups), caption),
        TextTable(header, rows, "l" + "r" * len(sizes)),
        Text("These are plain means. The tests are above.") if is_tested else advice,
    ]
