"""The `simulate` commands."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from detrem_dask.data.cell_types import choose_types, sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.data.genes import read_genes
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.data.reference import load_reference
from detrem_dask.engine import Batch, Blocks, Job, open_job, open_scratch_job, progress
from detrem_dask.engine.runner import Runner
from detrem_dask.engine.storage import Recipe, Store, creating, files
from detrem_dask.errors import InputError
from detrem_dask.io.matching import match_genes
from detrem_dask.options import Options
from detrem_dask.simulate import truth_store
from detrem_dask.simulate.chains import chain_cohort
from detrem_dask.simulate.mixtures import mixtures, parse_ranges
from detrem_dask.simulate.nuclei import BLOCK_READS, Nuclei, nuclei
from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.simulate_options import (
    PAPER_GENES,
    SYNTHETIC_GENES,
    CohortOptions,
    DesignOptions,
    MixtureOptions,
    NucleiOptions,
    RealisticOptions,
    SimulateBulkCommand,
    SimulateCohortCommand,
    SimulateNetworkCommand,
    SimulateReferenceCommand,
    SyntheticOptions,
)
from detrem_dask.simulate.simulated_cohort import SimulatedCohort
from detrem_dask.simulate.type_means import (
    TypeMeans,
    gamma_bias,
    pooled_profiles,
    synthetic_profiles,
)

logger = logging.getLogger(__name__)

Inputs = dict[str, str | None]


def simulate_bulk(options: SimulateBulkCommand) -> Store | None:
    ranges = None if options.ranges is None else parse_ranges(options.ranges)
    with open_job(options) as job:
        profiles, inputs = _profiles(job, options)
        simulation = mixtures(profiles, options.sample_count, options.seed, ranges)
        _write(job, simulation, options, inputs, MixtureOptions)
    return job.result(truth_store.COHORT)


def simulate_network(options: SimulateNetworkCommand) -> Store | None:
    samples, genes, seed = options.sample_count, options.gene_count, options.seed
    with open_job(options) as job:
        simulation: SimulatedCohort
        if options.design == "realistic":
            profiles, inputs = _profiles(job, options)
            settings = options.settings(RealisticOptions)
            settings["groups"] = 1 + settings.pop("two_groups")
            simulation = realistic_cohort(profiles, samples, seed, genes=genes, **settings)
        else:
            inputs = {}
            simulation = chain_cohort(options.design, samples, genes or PAPER_GENES, seed)
        _write(job, simulation, options, inputs, DesignOptions, RealisticOptions)
    return job.result(truth_store.COHORT)


def simulate_reference(options: SimulateReferenceCommand) -> None:
    if not str(options.out).endswith(".h5ad"):
        raise InputError("--out must name an .h5ad file, such as reference.h5ad.")
    out = files.resolve(options.out)
    recipe = Recipe.of("nuclei", options, NucleiOptions, SyntheticOptions)
    if not options.overwrite and _fingerprint_of(out) == recipe.fingerprint:
        logger.info("%s already holds this reference", options.out)
        return
    writing = creating(options.out, overwrite=options.overwrite)
    sizes = options.cell_count, options.subject_count, options.reads_per_cell
    cells = nuclei(_synthetic(options), *sizes, options.seed)
    disk = 8 * np.minimum(cells.reads, len(cells.profiles.genes)).sum()
    with open_scratch_job(options, out.rpartition("/")[0]) as job:
        if job.admit([Blocks("Simulation", disk, fixed_bytes=40 * BLOCK_READS)]):
            with writing as path:
                notes = {"simulation": {"fingerprint": recipe.fingerprint, **recipe.settings}}
                cells.write_h5ad(path, _blocks_in_order(job.runner, cells), notes)
            logger.info(f"Wrote {options.cell_count:,} nuclei to {options.out}")


def _blocks_in_order(runner: Runner, cells: Nuclei) -> Iterator[Any]:
    """Workers draw a few blocks at a time, since one process writes the file."""
    wave = min(16, 2 * runner.capacity.workers * runner.capacity.threads)
    with progress.track("Simulation", cells.blocks) as advance:
        for start in range(0, cells.blocks, wave):
            blocks = range(start, min(start + wave, cells.blocks))
            drawn: dict[int, Any] = {}
            runner.scheduler.map(Batch("nuclei", cells.counts, blocks), drawn.__setitem__)
            for block in blocks:
                yield drawn.pop(block)
                advance()


def _fingerprint_of(location: str) -> str | None:
    import fsspec
    import h5py

    try:
        with fsspec.open(location, expand=False) as content, h5py.File(content) as file:
            return str(file["uns/simulation/fingerprint"].asstr()[()])
    except (OSError, KeyError):
        return None


def _synthetic(options: SyntheticOptions) -> TypeMeans:
    genes = options.gene_count or SYNTHETIC_GENES
    return synthetic_profiles(genes, options.type_count, options.seed)


def _profiles(job: Job, options: SimulateCohortCommand) -> tuple[TypeMeans, Inputs]:
    """The types' profiles as the bulk platform sees them, and the fingerprints behind them."""
    inputs: Inputs = {}
    if options.reference is None:
        profiles = _synthetic(options)
    else:
        reference = load_reference(job, options.reference, options)
        inputs["reference"] = reference.fingerprint
        types, genes = choose_types(reference, options), read_genes(reference)
        totals = types.read("type_total")
        if options.bias_cohort:
            cohort = load_cohort(job, options.bias_cohort, options)
            cohort = turn_if_transposed(job, cohort, options.bias_cohort, options, genes=genes.ids)
            inputs["bias_cohort"] = cohort.content
            totals = totals * _cohort_bias(cohort, reference)
        cells = types.membership @ reference.read("cells").sum(axis=0)
        profiles = pooled_profiles(genes.ids, types.names, totals, cells)
    return profiles.biased(gamma_bias(options.bias, len(profiles.genes), options.seed)), inputs


def _cohort_bias(cohort: Cohort, reference: Store) -> np.ndarray:
    """Q for each of the reference's genes (E8 to E11); 0 where the cohort lacks the gene."""
    match = match_genes(cohort.genes, read_genes(reference), "--bias-cohort", "the reference")
    shared = len(match.labels)
    bulk = sum_genes(cohort.gene_totals, match.left, shared)
    cells = sum_genes(reference.read("type_total").sum(axis=0), match.right, shared)
    quotient = np.divide(bulk, cells, out=np.zeros(shared), where=cells > 0)
    return np.append(quotient, 0)[match.right]


def _write(
    job: Job,
    simulation: SimulatedCohort,
    options: SimulateCohortCommand,
    inputs: Inputs,
    *groups: type[Options],
) -> None:
    groups = (CohortOptions, SyntheticOptions, TypeOptions, *groups)
    logger.info(
        f"Simulating {options.sample_count:,} samples × {len(simulation.genes):,} genes of "
        f"{', '.join(simulation.cell_types)}. {options.out} gets {truth_store.COHORT}, "
        f"{truth_store.PROPORTIONS}, {truth_store.SHEET} and {truth_store.TRUTH}."
    )
    truth_store.write_simulation(job, simulation, Recipe.of("cohort", options, *groups, **inputs))
