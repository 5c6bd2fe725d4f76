"""A small study whose labels are markup, and networks made from given matrices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import detrem_dask
from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.network import make_edges
from detrem_dask.engine.job import open_job
from detrem_dask.engine.stage import Stage
from detrem_dask.engine.stage_plans import Tiles
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Variable
from detrem_dask.labels import Genes
from detrem_dask.networks import tile_writer
from detrem_dask.networks.tile_writer import Contents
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
    detrem_dask.network(study.bulk, study.proportions, reference=signature, **given)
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
    estimable = np.ones((types, count), bool) if estimable is None else estimable
    variables = {"estimable": Variable(("cell_type", "gene"), "Given", "bool", values=estimable)}
    genes, names = Genes([f"g{j}" for j in range(count)]), [f"t{k}" for k in range(types)]
    contents = Contents(genes, names, 0, {"correlation": "Given"}, "float32", variables)

    def edges_of(dtype, tile):
        k, a, b = np.nonzero(np.triu(matrices, 1)[:, tile.rows, tile.columns])
        a, b = a + tile.rows.start, b + tile.columns.start
        return [make_edges(dtype, k, a, b, matrices[k, a, b])]

    def fill(store):
        stage = Stage(job, store, Tiles("Given", 0, genes=count, side=tile))
        tile_writer.write_network(stage, contents, edges_of)

    with open_job(ComputeOptions.parse({"out": folder, "overwrite": True})) as job:
        job.produce(
            Recipe("network", {}, {"given": of_values(matrices)}), tile_writer.NAME, [], fill
        )
    return folder
