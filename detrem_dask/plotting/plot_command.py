"""`plot`."""

import logging
from dataclasses import replace

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.results import Results, open_results
from detrem_dask.engine.storage import Arrays, write_outputs
from detrem_dask.errors import InputError
from detrem_dask.findings.listed_modules import ListedModules, choose_module
from detrem_dask.plotting import finding_plots, network_plots, proportion_plots, quality_plots
from detrem_dask.plotting.fractions import Fractions, beside_truth, read_fractions, read_groups
from detrem_dask.plotting.heat_map_sources import draw_heat_maps
from detrem_dask.plotting.module_drawing import draw_module
from detrem_dask.plotting.plot_options import PlotCommand
from detrem_dask.plotting.style import Figure

logger = logging.getLogger(__name__)

# By kind of figure: the result that it shows, and what draws it
_FINDINGS = {
    "associations": ("association", finding_plots.module_trait_map),
    "enrichment": ("enrichment", finding_plots.enrichment_dots),
    "preservation": ("replication", finding_plots.preservation_plot),
}


def plot(options: PlotCommand) -> Figure:
    folder = open_results(options.folder)
    kind = options.figure
    if options.kind == "auto" and kind == "composition" and "deconvolution" not in folder.stores:
        kind = next((name for name, (own, _) in _FINDINGS.items() if own in folder.stores), kind)
    figure = _draw(folder, kind, options)
    if out := folder.destination(options, f"{kind}.png"):
        content = figure.encoded(out.lower().rpartition(".")[2])
        write_outputs({out: content}, overwrite=options.overwrite)
        logger.info("Wrote %s", out)
    return figure


def _draw(folder: Results, kind: str, options: PlotCommand) -> Figure:
    if options.kind == "auto" and kind == "associations":
        store = folder.store("association")
        if "module_score" not in store:
            first = options.model_copy(update={"trait": store.labels("trait")[0]})
            return _against_trait(store, first)
    if kind in _FINDINGS:
        result, overview = _FINDINGS[kind]
        return overview(folder.store(result), options.cell_types)
    if kind == "trait":
        return _against_trait(folder.store("association"), options)
    if kind == "module":
        modules = ListedModules.of(folder)
        return draw_module(modules, choose_module(modules.names, (options.module or [""])[0]))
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


def _against_trait(store: Arrays, options: PlotCommand) -> Figure:
    if options.module:
        names = store.labels("module") if "module_score" in store else []
        along, chosen = "module", [choose_module(names, name) for name in options.module]
    elif "proportion" in store:
        along = "cell_type"
        chosen = type_positions(options.cell_types, store.labels(along), "--cell-types")
    else:
        raise InputError(f"{store.location} has no proportions. Name a module with --module.")
    return finding_plots.against_trait(store, options.trait or "", along, chosen)


def _chosen(fractions: Fractions, options: PlotCommand) -> Fractions:
    types = type_positions(options.cell_types, list(fractions.table), "--cell-types")
    return replace(fractions, table=fractions.table.iloc[:, types])
