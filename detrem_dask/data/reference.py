"""A single-cell reference into a store of its subject × type × gene sums."""

import logging
from typing import Any

from detrem_dask.data.genes import gene_labels, gene_variables
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import Recipe, of_source
from detrem_dask.engine.storage.store import Store, Variable, is_ours, open_finished
from detrem_dask.errors import InputError
from detrem_dask.io.reading_options import ReferenceOptions

logger = logging.getLogger(__name__)


def load_reference(job: Job, source: Any, options: ReferenceOptions) -> Store:
    """Open a reference store, or summarise users' files into the job's work folder."""
    if _is_a_store(source):
        store = open_finished(source, "reference")
    else:
        store = job.workspace.intermediate(_recipe(source, options))
        _summarise(job, store, source, options)
    _describe(store)
    return store


def publish_reference(job: Job, source: Any, options: ReferenceOptions) -> Store:
    """Summarise users' files, with the store as the job's result."""
    if _is_a_store(source):
        open_finished(source, "reference")  # Refuses any other kind
        raise InputError(f"{source} is already a store. Give it to --reference as it is.")
    store = job.workspace.result(_recipe(source, options), "")
    _summarise(job, store, source, options)
    _describe(store)
    return job.publish(store)


def _is_a_store(source: Any) -> bool:
    return isinstance(source, str) and is_ours(files.resolve(source))


def _recipe(source: Any, options: ReferenceOptions) -> Recipe:
    return Recipe.of("reference", options, ReferenceOptions, reference=of_source(source))


def _summarise(job: Job, store: Store, source: Any, options: ReferenceOptions) -> None:
    if job.runner.is_whole(store):
        return
    from detrem_dask.io.reference_counts import read_reference

    counts = read_reference(job.local(source), job.reading(options, ReferenceOptions))
    sums = {"total": ("Sum over cells", counts.totals)}
    if counts.squares is not None:
        sums["sum_of_squares"] = ("Sum of squares over cells", counts.squares)
    job.budget(store, "Reference summary", "one pass", 0, len(sums) * counts.totals.nbytes)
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
        steps={},
        attributes={"source_kind": counts.kind},
    )
    store.seal()


def _describe(store: Store) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    types, genes = store.labels("cell_type"), store.shape("gene")[0]
    if store.facts["source_kind"] == "signature":
        logger.info("Reference: a signature of %s genes for %s", f"{genes:,}", ", ".join(types))
        return
    cells = store.read("cells")
    rows = [["", *types]] + [
        [subject, *(f"{count:,.0f}" for count in counts)]
        for subject, counts in zip(store.labels("subject"), cells, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  " + "  ".join(map(str.rjust, row, widths)) for row in rows)
    logger.info(
        "Reference: %s cells × %s genes. Cells by subject and type:\n%s",
        *(f"{cells.sum():,.0f}", f"{genes:,}", table),
    )
