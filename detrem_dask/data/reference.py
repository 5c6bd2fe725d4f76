"""A single-cell reference into a store of its subject × type × gene sums."""

import logging
from typing import Any

from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.data.results import untouched_store
from detrem_dask.engine import Blocks, Job
from detrem_dask.engine.storage import Recipe, Store, Variable, fetched, of_source
from detrem_dask.io.reading_options import ReferenceOptions

logger = logging.getLogger(__name__)


def load_reference(job: Job, source: Any, options: ReferenceOptions) -> Store:
    """Open a reference store, or summarise users' files into the job's work folder."""
    if store := untouched_store(source, "reference"):
        return _described(store)
    store = job.workspace.intermediate(reference_recipe(source, options))
    return summarise_into(job, store, source, options)


def reference_recipe(source: Any, options: ReferenceOptions) -> Recipe:
    return Recipe.of("reference", options, ReferenceOptions, reference=of_source(source))


def summarise_into(job: Job, store: Store, source: Any, options: ReferenceOptions) -> Store:
    if job.runner.is_whole(store):
        return _described(store)
    from detrem_dask.io.reference_counts import read_reference

    with fetched((source, options.only(ReferenceOptions)), job.scratch) as (local, reading):
        counts = read_reference(local, reading, job.runner.driver_memory)
    sums = {"total": ("Sum over cells", counts.totals)}
    if counts.squares is not None:
        sums["sum_of_squares"] = ("Sum of squares over cells", counts.squares)
    job.admit([Blocks("Reference summary", len(sums) * counts.totals.nbytes)])
    dims = ("subject", "cell_type", "gene")
    store.begin(
        labels={
            "subject": counts.subjects,
            "cell_type": counts.cell_types,
            **gene_labels(counts.genes),
        },
        variables={
            **{
                name: Variable(dims, text, chunks={"subject": 1}, values=values, compressed=False)
                for name, (text, values) in sums.items()
            },
            "cells": Variable(dims[:2], "Number of cells", values=counts.cells),
            "library": Variable(dims[:2], "Sum over genes", values=counts.totals.sum(axis=2)),
            "type_total": Variable(
                dims[1:], "Sum over subjects", values=counts.totals.sum(axis=0), compressed=False
            ),
            **gene_variables(counts.genes),
        },
        attributes={"source_kind": counts.kind},
    )
    store.seal()
    return _described(store)


def _described(store: Store) -> Store:
    types, genes = store.labels("cell_type"), store.shape("gene")[0]
    if store.plan.attributes["source_kind"] == "signature":
        logger.info("Reference: a signature of %s genes for %s", f"{genes:,}", ", ".join(types))
        return store
    cells = store.read("cells")
    rows = [["", *types]] + [
        [subject, *(f"{count:,.0f}" for count in counts)]
        for subject, counts in zip(store.labels("subject"), cells, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  " + "  ".join(map(str.rjust, row, widths)) for row in rows)
    logger.info(
        f"Reference: {cells.sum():,.0f} cells × {genes:,} genes. "
        f"Cells by subject and type:\n{table}"
    )
    return store
