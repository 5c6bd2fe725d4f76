"""A small study whose labels are markup, and networks made from given matrices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import detrem_dask
from detrem_dask.data import network
from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.labels import Genes
from tests.support import saved

TYPES = ["<script>alert(1)</script>", "L2/3 $x^$ & Müller", "rare"]
MODULE = ["<img src=x onerror=alert(2)>", "{{ 7*7 }}", "=A1", *(f"m{j}" for j in range(7))]
GROUPS = ["control", "</td><b>case"]
GROUP_KEY = "<i>diagnosis</i>"
BIASED = 20  # The last genes are 8 times as high in bulk as in the reference.


@dataclass(frozen=True)
class Study:
    """MODULE is correlated in the first type, in controls only. The last type is 1% of RNA."""

    out: Path
    bulk: pd.DataFrame
    proportions: pd.DataFrame
    sheet: Path

    @property
    def groups(self):
        return {"samples": self.sheet, "group": GROUP_KEY}


def make_study(folder, samples=400, count=150):
    generator = np.random.default_rng(0)
    names = [f"<s{i}>" for i in range(samples)]
    genes = [*MODULE, *(f"g{j}" for j in range(count - len(MODULE)))]
    is_case, size = np.arange(samples) % 2 == 1, len(MODULE)
    proportions = generator.dirichlet([9, 6, 0.15], samples)
    means = np.exp(generator.normal(6, 0.5, count) + generator.normal(0, 0.6, (3, count)))
    means[:, :size] = [[900], [90], [90]]
    means *= 1e5 / means.sum(axis=1, keepdims=True)
    noise = generator.normal(size=(samples, 3, count))
    factor = generator.normal(size=(samples, 1))
    noise[~is_case, 0, :size] = (0.95 * factor + 0.3 * noise[:, 0, :size])[~is_case]
    values = np.einsum("sk,skg->gs", proportions, means * np.exp(0.15 * noise))
    signature = pd.DataFrame(means.T * [1, 2, 3], genes, TYPES)
    signature[-BIASED:] /= 8
    groups = pd.DataFrame({GROUP_KEY: np.array(GROUPS)[is_case * 1]}, names)
    study = Study(
        folder / "<u>out",
        pd.DataFrame(values, genes, names),
        pd.DataFrame(proportions, names, TYPES),
        saved(groups, folder / "sheet.tsv"),
    )
    detrem_dask.deconvolve(study.bulk, signature, method="detrem", out=study.out)
    given = {"normalize": "none", "out": study.out}
    detrem_dask.network(study.bulk, study.proportions, method="calibrated", **given)
    detrem_dask.compare(
        study.bulk, study.proportions, samples=study.sheet, group_key=GROUP_KEY, **given
    )
    return study


def planted(count, modules, r=0.6):
    """A correlation matrix in which each list of genes is a clique."""
    matrix = np.eye(count)
    for genes in modules:
        matrix[np.ix_(genes, genes)] = r
    np.fill_diagonal(matrix, 1)
    return matrix


def write_network(folder, matrices, tile=64, estimable=None):
    """A finished network of the types t0, t1, … and the genes g0, g1, …"""
    matrices = np.asarray(matrices, "float32")
    types, count = matrices.shape[:2]
    store = Store(str(folder / network.NAME), Recipe("network", {}, {}))
    tiling = Tiling(count, tile)
    estimable = np.ones((types, count), bool) if estimable is None else estimable
    network.begin_network(
        *(store, Genes([f"g{j}" for j in range(count)]), [f"t{k}" for k in range(types)]),
        *(tiling, {"correlation": "Given"}, "float32"),
        variables={"estimable": Variable(("cell_type", "gene"), "Given", "bool", values=estimable)},
    )
    for index in range(len(tiling)):
        rows, columns = tiling.tile(index)
        k, a, b = np.nonzero(np.triu(matrices, 1)[:, rows, columns])
        a, b = a + rows.start, b + columns.start
        edges = network.make_edges(network.Network(store).dtype, k, a, b, matrices[k, a, b])
        store.write_record(network.STEP, index, network.write_tile(store, index, [edges]))
    store.seal()
    return folder
