"""A gene set's heat maps: from the stored network, or estimated anew for each group of samples."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.gene_lists import load_gene_list
from detrem_dask.data.genes import gene_names
from detrem_dask.data.proportions import as_frame, stored_proportions
from detrem_dask.data.results import Results, open_results
from detrem_dask.engine import open_job
from detrem_dask.engine.storage.leftovers import TemporaryFolder
from detrem_dask.errors import InputError
from detrem_dask.io.matching import find_genes
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.logs import quiet_below
from detrem_dask.networks.network_command import estimate_network
from detrem_dask.networks.network_options import NETWORK_METHODS, NetworkCommand, TileOptions
from detrem_dask.plotting.fractions import read_groups
from detrem_dask.plotting.gene_set_matrices import (
    Matrices,
    check_size,
    expressed_genes,
    gene_set_matrices,
)
from detrem_dask.plotting.heat_maps import heat_maps
from detrem_dask.plotting.plot_options import PlotCommand
from detrem_dask.plotting.style import Figure, short
from detrem_dask.preparation.cohort_options import GeneOptions
from detrem_dask.preparation.design import Design, check_separable, load_design

logger = logging.getLogger(__name__)

_DENSE = {"method": "csnet", "threshold": 0}


def draw_heat_maps(folder: Results, options: PlotCommand) -> Figure:
    known = folder.network().genes if len(folder.networks) == 1 else None
    wanted = load_gene_list(options.genes, options, known)
    if options.refit or options.dense or options.group is not None or not folder.networks:
        rows, names = _estimated(folder, options, wanted)
        return heat_maps(rows, names, "correlation", is_dense=options.dense)
    network = folder.network()
    genes = find_genes(wanted, network.genes, "the network")
    if len(genes) < len(set(wanted)):
        logger.info("--refit also draws those of them that the cohort has.")
    types = type_positions(options.cell_types, network.cell_types, "--cell-types")
    matrices = gene_set_matrices(folder, network, genes, types)
    chosen = network.genes.take(genes)
    if matrices.bulk is None and options.bulk:
        rows, names = _estimated(folder, options, chosen.ids)
        if len(names) < len(genes):
            raise InputError("--bulk lacks some of these genes, so it is not the network's cohort.")
        matrices = replace(matrices, bulk=next(iter(rows.values())).bulk)
    elif matrices.bulk is None and network.values[0] == "correlation":
        logger.warning("detrem-work/ no longer holds the cohort. For a bulk panel, give --bulk.")
    return heat_maps({"": matrices}, gene_names(chosen), network.values[0])


def _estimated(
    folder: Results, options: PlotCommand, wanted: list[str]
) -> tuple[dict[str, Matrices], list[str]]:
    """The genes' own network in all samples, then in each group; and the genes' names."""
    rows = {}
    with TemporaryFolder() as temporary:
        command = NetworkCommand.parse(_settings(folder, options) | {"out": temporary})
        with open_job(command) as job:
            whole = load_design(job, command)
        chosen = whole.cohort.genes.take(find_genes(wanted, whole.cohort.genes, "the cohort"))
        check_size(len(chosen))
        types = type_positions(options.cell_types, whole.cell_types, "--cell-types")
        command = command.model_copy(update={"genes": chosen.ids})
        designs = [("All samples", whole)]
        if options.group is not None:
            groups = read_groups(whole.samples, options)
            member = groups.reindex(whole.samples).to_numpy()
            designs += [(name, whole.subset(member == name)) for name in sorted(set(groups))]
        expressed = expressed_genes(folder, whole.cell_types, chosen.ids)
        for name, design in designs:
            logger.info("Estimating %d genes' networks for: %s", len(chosen), name)
            try:
                _estimate(design, command)
            except InputError as error:
                if design is whole:
                    raise
                logger.warning("Leaving out the group %r. %s", name, error)
                continue
            result = open_results(str(temporary))
            title = f"{short(name)}\n{len(design.positions):,} samples"
            while title in rows:
                title += " "
            matrices = gene_set_matrices(result, result.network(), np.arange(len(chosen)), types)
            rows[title] = replace(matrices, expressed=expressed)
    return rows, gene_names(chosen)


def _estimate(design: Design, command: NetworkCommand) -> None:
    check_separable(design.proportions, design.cell_types, "It")
    varying = tuple(name for name in command.adjust or () if _varies(design, name))
    # A page of progress for each group would bury the warnings.
    with quiet_below(logging.WARNING), open_job(command) as job:
        estimate_network(job, design, command.model_copy(update={"adjust": varying}))


def _varies(design: Design, column: str) -> bool:
    """Within one group, a covariate may be constant. An unknown one is refused later."""
    return design.sheet is None or column not in design.sheet or design.sheet[column].nunique() > 1


def _settings(folder: Results, options: PlotCommand) -> dict[str, Any]:
    """Those of the folder's network, with its choice of genes and tiles left out."""
    cohort = folder.input("bulk")
    bulk = options.bulk or (cohort and cohort.location)
    if not bulk:
        raise InputError("This figure is estimated from the cohort. Give it as --bulk.")
    proportions = _proportions(folder) if options.proportions is None else options.proportions
    stored = folder.store("network").plan.settings if "network" in folder.stores else {}
    own = {*GeneOptions.model_fields, *TileOptions.model_fields} - {"normalize"}
    settings = {
        n: v for n, v in stored.items() if n in NetworkCommand.complete().model_fields.keys() - own
    }
    if settings.get("method") not in NETWORK_METHODS:
        settings.pop("method", None)
    if options.dense:
        shared = ("normalize", "adjust", "donor_key", "regression")
        settings = {name: settings[name] for name in shared if name in settings} | _DENSE
    if (settings.get("adjust") or settings.get("donor_key")) and options.samples is None:
        raise InputError("The network was made with a sample sheet. Give it as --samples.")
    inputs = {"bulk": bulk, "proportions": proportions, "samples": options.samples}
    return (
        settings
        | options.settings(BulkOptions)
        | inputs
        | {"overwrite": True, "intersect_samples": True}
    )


def _proportions(folder: Results) -> Any:
    """Those that the network was made from, which also choose its samples."""
    for network in folder.networks.values():
        if "given_proportion" in (store := network.store):
            if store.plan.settings.get("method") == "bulk":
                break
            labels = store.labels("sample"), store.labels("fitted_type")
            return pd.DataFrame(store.read("given_proportion"), *labels)
    fit = folder.get("deconvolution")
    return None if fit is None else as_frame(stored_proportions(fit)["rna"])
