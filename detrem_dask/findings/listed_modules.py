"""A network's modules as `modules` lists them, whichever method found them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import TISSUE_WIDE, Network
from detrem_dask.data.results import Results
from detrem_dask.engine.storage import Arrays, Labels, Variable
from detrem_dask.errors import InputError, some
from detrem_dask.findings.random_set_math import matched_strata
from detrem_dask.networks.modules.module_options import ModuleOptions
from detrem_dask.networks.modules.module_table import module_table

HUBS = 6  # That stand for a module in tables and figures


@dataclass(frozen=True)
class ListedModules:
    network: Network
    cell_types: list[str]
    numbers: np.ndarray
    genes: list[np.ndarray]  # Positions in the network, hubs first
    loadings: list[np.ndarray]  # Of those genes. Only their signs, if the method has none

    @classmethod
    def of(cls, folder: Results, table: pd.DataFrame | None = None) -> Self:
        """`table` is the network's `module_table`, if that is at hand."""
        folder.store("network")  # A comparison has edges too, but they are no co-expression.
        network = folder.network()
        if table is None:
            table = module_table(folder, network, ModuleOptions.parse({}))
        rows = sorted(table.groupby(["cell_type", "module"]).indices.values(), key=min)
        genes = pd.Index(network.genes.ids).get_indexer(table["gene"])
        loadings = table["loading"].fillna(table["direction"]).to_numpy(float)
        first = table.iloc[[own[0] for own in rows]]
        keys = first["cell_type"].tolist(), first["module"].to_numpy(np.int64)
        return cls(network, *keys, [genes[own] for own in rows], [loadings[own] for own in rows])

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def names(self) -> list[str]:
        return [f"{home} {n}" for home, n in zip(self.cell_types, self.numbers, strict=True)]

    def matrix(self, values: list[np.ndarray] | None = None) -> csr_array:
        """(module, gene): 1 for a member, or else its entry of `values`."""
        columns = np.concatenate([np.empty(0, int), *self.genes])
        entries = np.concatenate([[], *values]) if values else np.ones(len(columns))
        ends = np.cumsum([0, *map(len, self.genes)])
        return csr_array((entries, columns, ends), (len(self), len(self.network.genes)))

    def stored(self, name: str) -> np.ndarray | None:
        """An array that a model of the modules left, with the module first."""
        store = self.network.store
        if name not in store or "module" not in store:
            return None
        values = store.read(name).T if name == "module_score" else store.read(name)
        return values[pd.Index(store.read("module")).get_indexer(self.numbers)]

    def labels(self) -> dict[str, Labels]:
        return {"module": self.names}

    def variables(self) -> dict[str, Variable]:
        """What a finding keeps of them, so that it can be read without the network."""
        names, own = gene_names(self.network.genes), partial(Variable, ("module",))
        hubs = [", ".join(names[gene] for gene in genes[:HUBS]) for genes in self.genes]
        return {
            "module_cell_type": own("Where it acts", "str", values=self.cell_types),
            "module_number": own("As in modules.tsv", "int64", values=self.numbers),
            "module_size": own("Its genes", "int64", values=list(map(len, self.genes))),
            "module_hubs": own("Its leading genes", "str", values=hubs),
        }


def choose_module(names: list[str], wanted: str) -> int:
    """By a name such as `microglia 3`, or by a number that only one module has."""
    found = [m for m, name in enumerate(names) if wanted in (name, name.rpartition(" ")[2])]
    if len(found) != 1:
        known = some([names[m] for m in found] or names, 8) or "none, as this network has none"
        raise InputError(f"--module {wanted} does not name one module. Choose from: {known}.")
    return found[0]


def expression_and_shares(store: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean in the tissue, and each type's share of it (cell_type, gene).

    Both are even where a network does not say.
    """
    types, genes = store.shape("cell_type")[0], store.shape("gene")[0]
    parts = (
        np.nan_to_num(store.read("mean")).clip(0) if "mean" in store else np.ones((types, genes))
    )
    if "mean_proportion" in store:
        parts = parts * store.read("mean_proportion")[:, None]
    level = parts.sum(axis=0)
    if "expression_share" in store:
        return level, np.nan_to_num(store.read("expression_share"))
    return level, parts / np.where(level > 0, level, 1)


def strata_by_home(network: Network) -> dict[str, np.ndarray]:
    """For each type, and for the tissue, the classes of genes from which random sets are drawn."""
    level, shares = expression_and_shares(network.store)
    homes = zip([*network.cell_types, TISSUE_WIDE], [*shares, np.ones(len(level))], strict=True)
    return {home: matched_strata(level, share) for home, share in homes}
