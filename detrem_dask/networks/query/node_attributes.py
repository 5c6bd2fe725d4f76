"""What a drawing program should know of each gene: its modules, hub ranks and expression."""

from typing import Any

import numpy as np

from detrem_dask.data.genes import gene_names
from detrem_dask.data.results import Results
from detrem_dask.networks.modules.module_options import ModuleOptions
from detrem_dask.networks.modules.module_table import module_table
from detrem_dask.networks.query.edges import Edges

# By name: its type in GraphML, and the values of the genes that have one, by their positions
NodeAttributes = dict[str, tuple[str, dict[int, Any]]]


def node_attributes(folder: Results, edges: Edges) -> NodeAttributes:
    """A gene may be in a module of several types. Plain names are of that which it leads most."""
    network, store = edges.network, edges.network.store
    types = [name for name, is_used in zip(network.cell_types, edges.types, strict=True) if is_used]
    found: NodeAttributes = {}
    if (names := gene_names(network.genes)) != network.genes.ids:
        found["symbol"] = "string", dict(enumerate(names))
    if store.plan.kind != "network":
        return found
    table = module_table(folder, network, ModuleOptions.parse({"cell_types": types}))
    place = {gene: position for position, gene in enumerate(network.genes.ids)}
    table = table.set_index(table["gene"].map(place)).sort_values("hub_rank", kind="stable")
    leading = table[~table.index.duplicated()]
    found["module_cell_type"] = "string", leading["cell_type"].to_dict()
    parts = {f" in {name}": table[table["cell_type"] == name] for name in types if len(types) > 1}
    for suffix, own in {"": leading, **parts}.items():
        found |= {name + suffix: ("int", own[name].to_dict()) for name in ("module", "hub_rank")}
    if "mean" in store:
        means = np.nan_to_num(store.read("mean")).clip(0)
        weights = store.read("mean_proportion") if "mean_proportion" in store else None
        own = means[edges.types]
        levels = {"expression": own[0] if len(own) == 1 else np.average(means, 0, weights)}
        if len(own) > 1:
            levels |= {f"expression in {name}": row for name, row in zip(types, own, strict=True)}
        found |= {name: ("double", dict(enumerate(row.tolist()))) for name, row in levels.items()}
    return found
