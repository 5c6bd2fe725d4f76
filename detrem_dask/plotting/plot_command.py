"""`plot`."""

import logging
from dataclasses import replace

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.results import Results, open_results
from detrem_dask.engine.storage import write_outputs
from detrem_dask.plotting import network_plots, proportion_plots, quality_plots
from detrem_dask.plotting.fractions import Fractions, beside_truth, read_fractions, read_groups
from detrem_dask.plotting.heat_map_sources import draw_heat_maps
from detrem_dask.plotting.plot_options import PlotCommand
from detrem_dask.plotting.style import Figure

logger = logging.getLogger(__name__)


def plot(options: PlotCommand) -> Figure:
    folder = open_results(options.folder)
    figure = _draw(folder, options)
    if out := folder.destination(options, f"{options.figure}.png"):
        content = figure.encoded(out.lower().rpartition(".")[2])
        write_outputs({out: content}, overwrite=options.overwrite)
        logger.info("Wrote %s", out)
    return figure


def _draw(folder: Results, options: PlotCommand) -> Figure:
    kind = options.figure
    if kind == "heatmap":
        return draw_heat_maps(folder, options)
    if kind == "search":
        network = folder.network()
        types = type_positions(options.cell_types, network.cell_types, "--cell-types")
        return network_plots.search_curves(network, types)
    store = folder.store("deconvolution")
    if kind == "fit":
        return quality_plots.fit_scores(store)
    if kind == "bias":
        return quality_plots.gene_bias(store)
    if kind == "truth":
        estimate, truth = beside_truth(store, options)
        return proportion_plots.against_truth(_chosen(estimate, options), truth)
    fractions = _chosen(read_fractions(store, options.fractions), options)
    if options.group is None:
        return proportion_plots.composition(fractions)
    draw = proportion_plots.by_group if kind == "groups" else proportion_plots.composition
    return draw(fractions, read_groups(list(fractions.table.index), options))


def _chosen(fractions: Fractions, options: PlotCommand) -> Fractions:
    types = type_positions(options.cell_types, list(fractions.table), "--cell-types")
    return replace(fractions, table=fractions.table.iloc[:, types])
