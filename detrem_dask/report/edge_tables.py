"""The tables that a network and a comparison share."""

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import Network
from detrem_dask.networks.query.evidence import EdgeEvidence, error_name
from detrem_dask.report.elements import Block, Text, TextTable, number, percent, probability
from detrem_dask.report.power import Power

TOP_EDGES = 10  # Of each type


def overview(network: Network, power: Power, edges: str = "Edges") -> list[Block]:
    """A row for each type: its genes, its edges and its power."""
    store, columns = network.store, {}
    if "mean_proportion" in store:
        columns["Mean share of RNA"] = list(map(percent, store.read("mean_proportion")))
    if "estimable" in store:
        columns["Estimable genes"] = [f"{n:,}" for n in store.read("estimable").sum(axis=1)]
    if "threshold" in store:
        columns["λ"] = list(map(number, store.read("threshold")))
    columns |= {edges: [f"{n:,}" for n in network.edge_counts], **power.columns}
    rows = list(zip(network.cell_types, *columns.values(), power.verdicts, strict=True))
    table = TextTable(["Cell type", *columns, "Power"], rows, f"l{'r' * len(columns)}l")
    return [table, Text(power.explanation)]


def top_edges(network: Network, evidence: list[EdgeEvidence]) -> list[Block]:
    """A table for each type that has edges. Only the first is open."""
    names, value = gene_names(network.genes), network.values[0]
    titles = {
        value: value.capitalize(),
        error_name(network): "Standard error",
        "q_value": "q-value",
    }
    shown = {name: title for name, title in titles.items() if name in network.values}
    header, align = ["Gene", "Gene", *shown.values()], "ll" + "r" * len(shown)
    tables: list[Block] = []
    for cell_type, own in zip(network.cell_types, evidence, strict=True):
        rows = [
            [
                names[edge["gene_a"]],
                names[edge["gene_b"]],
                *((probability if name == "q_value" else number)(edge[name]) for name in shown),
            ]
            for edge in own.strongest
        ]
        if rows:
            tables.append(TextTable(header, rows, align, f"In {cell_type}", is_open=not tables))
    return tables or [Text("There are none.")]
