"""A simulated cohort and its truth, into stores and back."""

from dataclasses import asdict, fields
from functools import partial

import numpy as np

from detrem_dask.data.cohort import CHUNKS, begin_cohort
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.io.tsv import matrix_tsv, tsv
from detrem_dask.labels import Genes
from detrem_dask.simulate.simulated_cohort import STREAM_SAMPLES, SimulatedCohort
from detrem_dask.simulate.truth import ChainNetworks, FactorNetworks, TrueNetworks

COHORT, TRUTH = "cohort.zarr", "truth.zarr"
PROPORTIONS, SHEET = "true_rna_fractions.tsv", "samples.tsv"

_BY_GENE = ("group", "cell_type", "gene")
_NETWORK_ARRAYS = {
    "module": (_BY_GENE, "The gene's module in the type, or -1"),
    "slope": (_BY_GENE, "Of log expression on the module's factor"),
    "variation": (_BY_GENE, "Coefficient of variation"),
    "by_distance": (("group", "cell_type", "distance"), "Correlation within a module"),
}


def write_simulation(job: Job, simulation: SimulatedCohort, recipe: Recipe) -> Store | None:
    """Publish the cohort, which is returned, and its truth."""
    cohort = job.workspace.result(recipe, COHORT)
    truth_recipe = Recipe("truth", recipe.settings, recipe.inputs)
    truth = job.workspace.result(truth_recipe, TRUTH, (PROPORTIONS, SHEET))
    samples, genes = simulation.samples, len(simulation.genes)
    chunks = block_count(len(samples), CHUNKS["sample"])
    job.budget(
        *(cohort, "Simulation", f"{chunks:,} chunks of {CHUNKS['sample']} samples"),
        memory=8 * genes * (2 * CHUNKS["sample"] + 8 * STREAM_SAMPLES),
        disk=8 * genes * len(samples),
    )
    if job.dry_run:
        return None
    begin_cohort(
        *(cohort, Genes(simulation.genes), samples, {"draw": chunks, "sum": 1}),
        content=recipe.fingerprint,
        is_integer=simulation.is_integer,
    )
    job.runner.run(cohort, "draw", partial(_draw_chunk, simulation), "Simulation")
    job.runner.run(cohort, "sum", _sum_chunks, "Totals", here=True)
    _write_truth(truth, simulation)
    sheet = simulation.sample_sheet()
    tables = {
        PROPORTIONS: matrix_tsv("sample", samples, simulation.cell_types, simulation.proportions),
        SHEET: tsv(["sample", *sheet], zip(samples, *sheet.values(), strict=True)),
    }
    job.publish(truth, tables)
    job.publish(cohort)
    return Store(f"{job.out}/{COHORT}")


def has_networks(truth: Store) -> bool:
    return "module" in truth.plan["arrays"]


def read_networks(truth: Store, group: int) -> TrueNetworks:
    form = FactorNetworks if "slope" in truth.plan["arrays"] else ChainNetworks
    return form(*(truth.read(field.name, group) for field in fields(form)))


def _draw_chunk(simulation: SimulatedCohort, store: Store, index: int) -> None:
    samples = block_slice(index, len(simulation.proportions), CHUNKS["sample"])
    expression = simulation.expression(samples)
    store.write("expression", samples, expression)
    store.save("draw", index, np.concatenate([expression.sum(axis=0), expression.sum(axis=1)]))


def _sum_chunks(store: Store, _: int) -> None:
    by_gene, by_sample = np.zeros(store.shape("gene")), []
    for index in range(store.plan["steps"]["draw"]):
        totals = store.load("draw", index)
        by_gene += totals[: len(by_gene)]
        by_sample += totals[len(by_gene) :].tolist()
    store.write("gene_total", ..., by_gene)
    store.write("sample_total", ..., np.array(by_sample))


def _write_truth(store: Store, simulation: SimulatedCohort) -> None:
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
    store.begin(labels=labels, variables=variables, steps={})
