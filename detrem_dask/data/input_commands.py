"""`ingest` and `reference`."""

from detrem_dask.data.ingest import publish_cohort
from detrem_dask.data.input_options import IngestCommand, ReferenceCommand
from detrem_dask.data.reference import publish_reference
from detrem_dask.engine.job import open_job
from detrem_dask.engine.storage.store import Store


def ingest(options: IngestCommand) -> Store | None:
    with open_job(options, makes_out_a_store=True) as job:
        publish_cohort(job, options.bulk, options)
    return job.result("")


def reference(options: ReferenceCommand) -> Store | None:
    with open_job(options, makes_out_a_store=True) as job:
        publish_reference(job, options.reference, options)
    return job.result("")
