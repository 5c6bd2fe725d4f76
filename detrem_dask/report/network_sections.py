"""The report's sections on a network: power, modules, heat maps and top edges."""

import numpy as np
import pandas as pd

from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import Network
from detrem_dask.data.results import Results
from detrem_dask.networks.query.evidence import EdgeEvidence, weigh_evidence
from detrem_dask.plotting.gene_set_matrices import gene_set_matrices
from detrem_dask.plotting.heat_maps import heat_maps
from detrem_dask.plotting.network_plots import search_curves
from detrem_dask.report import module_section
from detrem_dask.report.edge_tables import TOP_EDGES, overview, top_edges
from detrem_dask.report.elements import Image, Section, Text, counted
from detrem_dask.report.power import assess_power
from detrem_dask.report.report_options import ReportCommand

_HEAT_MAP_GENES = 36
_PANELS_IN_A_ROW = 3


def sections(folder: Results, modules: pd.DataFrame, options: ReportCommand) -> list[Section]:
    network = folder.network()
    evidence = weigh_evidence(network, TOP_EDGES)
    edges = [
        Text(
            f"The {TOP_EDGES} of each cell type that are strongest after allowing for their "
            "standard errors. To export all, or a choice of them:",
            "detrem-dask edges DIR --out edges.tsv",
        ),
        *top_edges(network, evidence),
    ]
    return [
        _networks(network, evidence),
        *_heat_maps(folder, network, modules, options),
        Section("Top edges", edges),
    ]


def _networks(network: Network, evidence: list[EdgeEvidence]) -> Section:
    power = assess_power(network, evidence)
    section = Section("Networks and power", cautions=power.cautions("co-expression"))
    counts, settings = network.edge_counts, network.store.plan.settings
    finding = (
        f"{counted(counts.sum(), 'edge')} among {counted(len(network.genes), 'gene')}, in "
        f"{counted(int(np.count_nonzero(counts)), 'cell type')}"
    )
    if "q_value" in network.values and "fdr" in settings:
        finding += f", at a false discovery rate of {100 * settings['fdr']:g}%"
    elif settings.get("method") == "csnet":
        section.cautions.append(
            "CSNet does not control false edges, and in rare cell types most can be false. "
            "The calibrated method gives each edge a q-value."
        )
    section.findings.append(f"{finding}.")
    section.blocks += [
        Text(
            "An edge is a pair of genes whose expression is correlated, across samples, within one "
            "cell type. A gene is estimable in a type if the cohort shows how it varies there; no "
            "other gene can have an edge."
        ),
        *overview(network, power),
    ]
    if "search_error" in network.store:
        caption = (
            "The search for each type’s threshold λ, with the chosen one dashed. A curve that "
            "falls almost to λ = 1 means that an empty network does as well as any."
        )
        section.blocks.append(Image.of(search_curves(network, range(len(counts))), caption))
    return section


def _heat_maps(
    folder: Results, network: Network, modules: pd.DataFrame, options: ReportCommand
) -> list[Section]:
    if options.genes is not None:
        genes = listed_genes(options.genes, options, network.genes, "the network")
        subject = f"Correlations among the {len(genes):,} chosen genes"
    elif hubs := module_section.leading_hubs(modules, _HEAT_MAP_GENES):
        genes = pd.Index(network.genes.ids).get_indexer(hubs)
        subject = "Correlations among the hubs of each type’s largest modules"
    else:
        return []
    matrices = gene_set_matrices(folder, network, genes, range(len(network.cell_types)))
    names = gene_names(network.genes.take(genes))
    caption = f"{subject}. Rows and columns have the same order in every panel."
    if matrices.bulk is None:
        caption += " There is no bulk panel, since detrem-work/ does not hold the expression."
    else:
        caption += " Bulk also shows what comes from differences in composition."
    figure = heat_maps({"": matrices}, names, "correlation", wrap=_PANELS_IN_A_ROW)
    advice = Text(
        "To draw your own genes, also for each group of samples:",
        "detrem-dask plot DIR --genes genes.txt [--samples sheet.csv --group COLUMN]",
    )
    return [Section("Heat maps", [Image.of(figure, caption), advice])]
