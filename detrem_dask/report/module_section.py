"""What the report takes from a network's modules, beside their tables."""

import numpy as np
import pandas as pd

from detrem_dask.data.network import TISSUE_WIDE, Network
from detrem_dask.networks.modules.module_table import is_doubtful
from detrem_dask.report.elements import Block, Heading, Text, TextTable, number

_HUBS_SHOWN = 6
_LINKS_SHOWN, _LINK_Z = 10, 4.0  # Of correlations between types, and their least z-score


def leading_hubs(modules: pd.DataFrame, count: int) -> list[str]:
    """The hubs of every type's first module, then of its second, with doubtful modules last."""
    modules = modules[modules["cell_type"] != TISSUE_WIDE]
    hubs = modules.assign(is_doubtful=is_doubtful(modules))[modules["hub_rank"] <= _HUBS_SHOWN]
    hubs = hubs.assign(turn=hubs.groupby(["cell_type", "is_doubtful"])["module"].rank("dense"))
    hubs = hubs.sort_values(["is_doubtful", "turn"], kind="stable")
    return list(hubs["gene"].drop_duplicates()[:count])


def between_types(network: Network, modules: pd.DataFrame) -> list[Block]:
    store = network.store
    types, numbers = np.array(store.labels("module_cell_type"), str), store.read("module")
    correlation = np.atleast_2d(np.corrcoef(store.read("module_score").T))
    is_listed = np.isin(numbers, modules["module"]) & (types != TISSUE_WIDE)
    is_clear = np.abs(correlation) > _LINK_Z / np.sqrt(store.shape("module_score")[0])
    is_clear &= (types[:, None] != types) & np.outer(is_listed, is_listed)
    pairs = sorted(np.argwhere(np.triu(is_clear)), key=lambda at: -abs(correlation[*at]))
    rows = [
        [f"{types[a]} {numbers[a]}", f"{types[b]} {numbers[b]}", number(correlation[a, b])]
        for a, b in pairs[:_LINKS_SHOWN]
    ]
    text = Text(
        "These modules of different cell types rise and fall together. A correlation of 1 means "
        "that both respond to one tissue-wide module."
    )
    header = ["Module", "Other module", "Correlation of scores"]
    return [Heading("Between cell types"), text, TextTable(header, rows, "llr")] if rows else []
