"""`ingest` and `reference`."""

from collections.abc import Callable
from typing import Any

from detrem_dask.data.ingest import cohort_recipe, ingest_into
from detrem_dask.data.input_options import IngestCommand, ReferenceCommand
from detrem_dask.data.reference import reference_recipe, summarise_into
from detrem_dask.data.results import own_store
from detrem_dask.engine import open_job
from detrem_dask.engine.storage import Store
from detrem_dask.errors import InputError


def ingest(options: IngestCommand) -> Store | None:
    return _publish("cohort", options.bulk, options, cohort_recipe, ingest_into)


def reference(options: ReferenceCommand) -> Store | None:
    return _publish("reference", options.reference, options, reference_recipe, summarise_into)


def _publish(
    kind: str, source: Any, options: Any, recipe: Callable, fill: Callable
) -> Store | None:
    with open_job(options, makes_out_a_store=True) as job:
        if given := own_store(source, kind):
            raise InputError(f"{given.location} is already a {kind} store. Use it as it is.")
        store = job.workspace.result(recipe(source, options), "")
        fill(job, store, source, options)
        job.workspace.publish(store)
    return job.result("")
