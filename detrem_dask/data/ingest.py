"""Users' bulk files into a cohort store."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from detrem_dask.data.cohort import Cohort, begin_cohort, cohort_plan
from detrem_dask.data.results import own_store, untouched_store
from detrem_dask.engine import Job, Stage
from detrem_dask.engine.storage import Recipe, Store, fetched, files, of_source, of_values
from detrem_dask.errors import some
from detrem_dask.io.reading_options import BulkOptions

logger = logging.getLogger(__name__)


def load_cohort(job: Job, sources: Sequence[Any], options: BulkOptions) -> Cohort:
    """Open a cohort store, or ingest users' files into the job's work folder."""
    if store := untouched_store(sources, "cohort"):
        return _described(store)
    store = job.workspace.intermediate(cohort_recipe(sources, options))
    return ingest_into(job, store, sources, options, is_scratch=True)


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
    if options.samples_in != "auto" or len(sources) > 1 or own_store(sources, "cohort"):
        return cohort
    as_genes, as_samples = set(cohort.genes.ids), set(cohort.samples)
    right = len(as_genes.intersection(genes)) + len(as_samples.intersection(samples))
    turned = len(as_samples.intersection(genes)) + len(as_genes.intersection(samples))
    if turned < 2 or turned <= 10 * right:
        return cohort
    other = "rows" if cohort.samples_in == "columns" else "columns"
    logger.info("The other inputs' labels show that the bulk table has its samples in %s", other)
    return load_cohort(job, sources, options.model_copy(update={"samples_in": other}))


def cohort_recipe(sources: Sequence[Any], options: BulkOptions) -> Recipe:
    # A file that holds one sample names it, or its folder does.
    paths = [PurePosixPath(source) for source in sources if isinstance(source, str)]
    names = [
        (path.parts[-2:], PurePosixPath(files.resolve(str(path))).parts[-2:]) for path in paths
    ]
    inputs = {"bulk": of_source(tuple(sources)), "file_names": of_values(names)}
    return Recipe.of("cohort", options, BulkOptions, **inputs)


def ingest_into(
    job: Job, store: Store, sources: Sequence[Any], options: BulkOptions, is_scratch: bool = False
) -> Cohort:
    """A copy that only the job reads is float32 if that is exact, as it is for counts."""
    if job.runner.is_whole(store):
        return _described(store)
    from detrem_dask.io.bulk import open_bulk

    with (
        fetched((tuple(sources), options.only(BulkOptions)), job.scratch) as (local, reading),
        open_bulk(local, reading, job.scratch, job.runner.driver_memory) as bulk,
    ):
        genes, samples = len(bulk.genes), len(bulk.samples)
        plan = cohort_plan("Ingest", samples, genes, "gene", 2 * 8 * samples)
        stage = Stage(job, store, plan)
        assert store.recipe is not None
        unnamed = replace(store.recipe, inputs={**store.recipe.inputs, "file_names": None})
        begin_cohort(
            stage,
            bulk.genes,
            bulk.samples,
            content=of_values(unnamed.fingerprint, bulk.samples),
            is_integer=bool(bulk.is_integer),
            samples_in=bulk.samples_in,
            dtype=bulk.dtype if is_scratch else "float64",
            gene_totals=bulk.gene_totals,
            sample_totals=bulk.sample_totals,
        )
        if job.admit([plan]):
            stage.map_blocks(partial(_copy_block, bulk), "copy", here=True)
    return _described(stage.seal())


def _copy_block(bulk: Any, genes: slice) -> dict[str, Any]:
    return {"expression": bulk.read_genes(genes.start, genes.stop)}


def _described(store: Store) -> Cohort:
    cohort = Cohort(store)
    logger.info(
        f"Cohort: {len(cohort.samples):,} samples × {len(cohort.genes):,} genes, "
        f"{'integer counts' if cohort.is_integer else 'not integers'}\n"
        f"  Samples: {some(cohort.samples, 4)}\n  Genes: {some(cohort.genes.ids, 4)}"
    )
    totals = zip(cohort.samples, cohort.sample_totals.tolist(), strict=True)
    if empty := [sample for sample, total in totals if total == 0]:
        logger.warning(f"These samples are all zero, and cannot be analysed: {some(empty)}.")
    return cohort
