"""A simulated cohort and its truth, into stores and back."""

from dataclasses import asdict, fields, replace
from functools import partial

import numpy as np

from detrem_dask.data.cohort import begin_cohort, cohort_plan
from detrem_dask.data.network import Network
from detrem_dask.engine import SAVED, Job, Stage
from detrem_dask.engine.storage import Arrays, Recipe, Store, Variable
from detrem_dask.errors import InputError
from detrem_dask.io.tsv import matrix_tsv, tsv
from detrem_dask.labels import Genes
from detrem_dask.simulate.simulated_cohort import STREAM_SAMPLES, SimulatedCohort
from detrem_dask.simulate.truth import ChainNetworks, FactorNetworks

COHORT, TRUTH = "cohort.zarr", "truth.zarr"
PROPORTIONS, SHEET = "true_rna_fractions.tsv", "samples.tsv"

_BY_GENE = ("group", "cell_type", "gene")
_NETWORK_ARRAYS = {
    "module": (_BY_GENE, "The gene's module in the type, or -1"),
    "slope": (_BY_GENE, "Of log expression on the module's factor"),
    "variation": (_BY_GENE, "Coefficient of variation"),
    "by_distance": (("group", "cell_type", "distance"), "Correlation within a module"),
}


def write_simulation(job: Job, simulation: SimulatedCohort, recipe: Recipe) -> None:
    """Publish the cohort and its truth."""
    samples, genes, sheet = simulation.samples, len(simulation.genes), simulation.sample_sheet()
    plan = cohort_plan("Simulation", len(samples), genes, "sample", 2 * 8 * genes)
    plan = replace(plan, fixed_bytes=64 * genes * STREAM_SAMPLES)

    def draw(store: Store) -> None:
        stage, is_integer = Stage(job, store, plan), simulation.is_integer
        labels = Genes(simulation.genes), samples
        begin_cohort(stage, *labels, content=recipe.fingerprint, is_integer=is_integer)
        stage.map_blocks(partial(_draw_chunk, simulation), "draw")
        stage.run("totals", partial(_write_totals, stage.total("draw")), here=True)

    types, proportions = simulation.cell_types, simulation.proportions
    tables = {
        PROPORTIONS: lambda _: matrix_tsv("sample", samples, types, proportions),
        SHEET: lambda _: tsv(["sample", *sheet], zip(samples, *sheet.values(), strict=True)),
    }
    job.workspace.result(recipe, COHORT)  # Refuses before either is written
    job.produce(replace(recipe, kind="truth"), TRUTH, [], partial(_write_truth, simulation), tables)
    job.produce(recipe, COHORT, [plan], draw)


class TrueNetwork(Network):
    """One group's networks in a simulation's truth."""

    def __init__(self, truth: Arrays, group: str) -> None:
        super().__init__(truth)
        if group not in (groups := truth.labels("group")):
            raise InputError(f"--group is {group}, but {truth.location} has one group only.")
        form = FactorNetworks if "slope" in truth else ChainNetworks
        self.truth = form(*(truth.read(field.name, groups.index(group)) for field in fields(form)))

    def block(
        self, value: str, cell_type: int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        return self.truth.tile(cell_type, rows, columns)


def _draw_chunk(simulation: SimulatedCohort, samples: slice) -> dict[str, np.ndarray]:
    values = simulation.expression(samples)
    return {"expression": values, "sample_total": values.sum(axis=1), SAVED: values.sum(axis=0)}


def _write_totals(totals: np.ndarray, store: Store, _: int) -> None:
    store.write("gene_total", ..., totals)


def _write_truth(simulation: SimulatedCohort, store: Store) -> None:
    labels: dict[str, list[str] | int] = {
        "sample": simulation.samples,
        "cell_type": simulation.cell_types,
        "gene": simulation.genes,
    }
    variables = {
        "rna_fraction": Variable(
            ("sample", "cell_type"), "Share of the sample's RNA", values=simulation.proportions
        )
    }
    if networks := simulation.true_networks():
        labels |= {"group": list(networks), "distance": len(simulation.genes)}
        by_group = [asdict(group) for group in networks.values()]
        for name in by_group[0]:
            values = np.stack([arrays[name] for arrays in by_group])
            variables[name] = Variable(*_NETWORK_ARRAYS[name], str(values.dtype), values=values)
    store.begin(labels, variables)
