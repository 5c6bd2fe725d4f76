"""The report's section on a comparison of two groups."""

import numpy as np

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import Network
from detrem_dask.errors import InputError
from detrem_dask.networks.query.evidence import weigh_evidence
from detrem_dask.report.edge_tables import TOP_EDGES, overview, top_edges
from detrem_dask.report.elements import (
    Block,
    Heading,
    Section,
    Text,
    TextTable,
    counted,
    number,
    percent,
    probability,
)
from detrem_dask.report.power import assess_power

_GENES_SHOWN = 6


def section(comparison: Network) -> Section:
    store = comparison.store
    if store.shape("group") != (2,):
        raise InputError(f"{store.location} has lost a group. A comparison's report needs both.")
    (baseline, other), sizes = store.labels("group"), store.read("group_size")
    fdr, evidence = store.plan.settings["fdr"], weigh_evidence(comparison, TOP_EDGES)
    power = assess_power(comparison, evidence)
    blocks: list[Block] = [
        Text(
            f"Each difference is {other} ({counted(int(sizes[1]), 'sample')}) minus {baseline} "
            f"({counted(int(sizes[0]), 'sample')})."
        ),
        Heading("Proportions"),
        _proportions(comparison, baseline, other),
        Heading("Mean expression within each type"),
        _means(comparison, other, fdr),
        Heading("Co-expression"),
        *overview(comparison, power, "Pairs that differ"),
        *_gene_set(comparison),
        Heading(f"The {TOP_EDGES} clearest differences in correlation of each type"),
        *top_edges(comparison, evidence),
    ]
    finding = (
        f"Between {other} and {baseline}, co-expression differs in "
        f"{counted(comparison.edge_counts.sum(), 'gene pair')}, at a false discovery rate of "
        f"{100 * fdr:g}%."
    )
    cautions = power.cautions("group differences in co-expression")
    return Section("Group differences", blocks, [finding], cautions)


def _proportions(comparison: Network, baseline: str, other: str) -> TextTable:
    read = comparison.store.read
    columns = [
        *(map(percent, shares) for shares in read("proportion")),
        (number(100 * value, 1) for value in read("proportion_difference")),
        (number(100 * value, 1) for value in read("proportion_standard_error")),
        map(probability, read("proportion_p_value")),
    ]
    shares = (f"Share of RNA, {group}" for group in (baseline, other))
    header = ["Cell type", *shares, "Difference, points", "Standard error", "p-value"]
    return TextTable(header, list(zip(comparison.cell_types, *columns, strict=True)), "lrrrrr")


def _means(comparison: Network, other: str, fdr: float) -> Block:
    names, rows = gene_names(comparison.genes), []
    change = "mean_log2_ratio" if "mean_log2_ratio" in comparison.store else "mean_difference"
    stored = map(comparison.store.read, (change, "mean_q_value"))
    for cell_type, difference, q in zip(comparison.cell_types, *stored, strict=True):
        called = np.flatnonzero(q <= fdr)
        clearest = called[np.argsort(q[called], kind="stable")[:_GENES_SHOWN]]
        genes = (f"{names[gene]} {'↑' if difference[gene] > 0 else '↓'}" for gene in clearest)
        rows.append([cell_type, f"{len(called):,}", ", ".join(genes)])
    if not any(genes for *_, genes in rows):
        return Text(f"No gene differs at q ≤ {fdr:g}.")
    header = ["Cell type", f"Genes with q ≤ {fdr:g}", f"The clearest, higher or lower in {other}"]
    return TextTable(header, rows, "lrl")


def _gene_set(comparison: Network) -> list[Block]:
    store = comparison.store
    if "set_p_value" not in store:
        return []
    p_values = map(probability, store.read("set_p_value"))
    return [
        Heading(f"The set of {counted(int(store.read('in_set').sum()), 'gene')}, as a whole"),
        TextTable(
            ["Cell type", "Permutation p-value"],
            list(zip(comparison.cell_types, p_values, strict=True)),
            "lr",
        ),
    ]
