"""Users' bulk files into a cohort store."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from detrem_dask.data.cohort import CHUNKS, Cohort, begin_cohort
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import Recipe, of_source, of_values
from detrem_dask.engine.storage.store import Store, is_ours, open_finished
from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import BulkOptions

logger = logging.getLogger(__name__)


def load_cohort(job: Job, sources: Sequence[Any], options: BulkOptions) -> Cohort:
    """Open a cohort store, or ingest users' files into the job's work folder."""
    if _is_a_store(sources):
        cohort = Cohort(open_finished(sources[0], "cohort"))
    else:
        recipe = _recipe(sources, options)
        cohort = _ingest(job, job.workspace.intermediate(recipe), recipe, sources, options)
    _describe(cohort)
    return cohort


def publish_cohort(job: Job, sources: Sequence[Any], options: BulkOptions) -> Store:
    """Ingest users' files, with the store as the job's result."""
    if _is_a_store(sources):
        open_finished(sources[0], "cohort")  # Refuses any other kind
        raise InputError(f"{sources[0]} is already a store. Give it to --bulk as it is.")
    recipe = _recipe(sources, options)
    cohort = _ingest(job, job.workspace.result(recipe, ""), recipe, sources, options)
    _describe(cohort)
    return job.publish(cohort.store)


def turn_if_transposed(
    job: Job,
    cohort: Cohort,
    sources: Sequence[Any],
    options: BulkOptions,
    *,
    genes: Collection[str] = (),
    samples: Collection[str] = (),
) -> Cohort:
    """Read the table the other way round, if another input's labels show that it is."""
    if options.samples_in != "auto" or len(sources) > 1 or _is_a_store(sources):
        return cohort
    as_genes, as_samples = set(cohort.genes.ids), set(cohort.samples)
    right = len(as_genes.intersection(genes)) + len(as_samples.intersection(samples))
    turned = len(as_samples.intersection(genes)) + len(as_genes.intersection(samples))
    if turned < 2 or turned <= 10 * right:
        return cohort
    other = "rows" if cohort.store.facts["samples_in"] == "columns" else "columns"
    logger.info("The other inputs' labels show that the bulk table has its samples in %s", other)
    return load_cohort(job, sources, options.model_copy(update={"samples_in": other}))


def _is_a_store(sources: Sequence[Any]) -> bool:
    return len(sources) == 1 and isinstance(sources[0], str) and is_ours(files.resolve(sources[0]))


def _recipe(sources: Sequence[Any], options: BulkOptions) -> Recipe:
    # A file that holds one sample names it, or its folder does.
    paths = [PurePosixPath(source) for source in sources if isinstance(source, str)]
    names = [
        (path.parts[-2:], PurePosixPath(files.resolve(str(path))).parts[-2:]) for path in paths
    ]
    inputs = {"bulk": of_source(tuple(sources)), "file_names": of_values(names)}
    return Recipe.of("cohort", options, BulkOptions, **inputs)


def _ingest(
    job: Job, store: Store, recipe: Recipe, sources: Sequence[Any], options: BulkOptions
) -> Cohort:
    if job.runner.is_whole(store):
        return Cohort(store)
    from detrem_dask.io.bulk import open_bulk

    local = job.local(tuple(sources))
    with open_bulk(local, job.reading(options, BulkOptions), job.scratch) as bulk:
        genes, samples = len(bulk.genes), len(bulk.samples)
        blocks = block_count(genes, CHUNKS["gene"])
        job.budget(
            *(store, "Ingest", f"{blocks:,} blocks of {CHUNKS['gene']:,} genes"),
            memory=2 * 8 * samples * min(genes, CHUNKS["gene"]),
            disk=8 * samples * genes,
        )
        unnamed = replace(recipe, inputs=recipe.inputs | {"file_names": None})
        begin_cohort(
            *(store, bulk.genes, bulk.samples, {"copy": blocks}),
            content=of_values(unnamed.fingerprint, bulk.samples),
            is_integer=bool(bulk.is_integer),
            samples_in=bulk.samples_in,
            gene_totals=bulk.gene_totals,
            sample_totals=bulk.sample_totals,
        )
        job.runner.run(store, "copy", partial(_copy_block, bulk), "Ingest", here=True)
    store.seal()
    return Cohort(store)


def _copy_block(bulk: Any, store: Store, index: int) -> None:
    genes = block_slice(index, len(bulk.genes), CHUNKS["gene"])
    store.write("expression", (slice(None), genes), bulk.read_genes(genes.start, genes.stop))


def _describe(cohort: Cohort) -> None:
    logger.info(
        "Cohort: %s samples × %s genes, %s\n  Samples: %s\n  Genes: %s",
        *(f"{len(cohort.samples):,}", f"{len(cohort.genes):,}"),
        "integer counts" if cohort.is_integer else "not integers",
        *(some(cohort.samples, 4), some(cohort.genes.ids, 4)),
    )
    totals = zip(cohort.samples, cohort.sample_totals.tolist(), strict=True)
    if empty := [sample for sample, total in totals if total == 0]:
        logger.warning("Samples that are all zero: %s", some(empty))
