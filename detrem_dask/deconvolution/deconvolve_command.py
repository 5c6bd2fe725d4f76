"""`deconvolve`."""

from detrem_dask.data.cohort import Cohort
from detrem_dask.data.folder import warn_of_other_proportions
from detrem_dask.data.ingest import load_cohort, turn_if_transposed
from detrem_dask.data.reference import load_reference
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.deconvolution.fit_summary import NAME, plan_fits, run_fits
from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage.store import Store


def deconvolve(options: DeconvolveCommand) -> Store | None:
    with open_job(options) as job:
        cohort, store = plan_deconvolution(job, options)
        if not job.dry_run:
            run_fits(job, store, cohort)
    if options.overwrite and not job.dry_run:
        warn_of_other_proportions(job.out)
    return job.result(NAME)


def plan_deconvolution(job: Job, options: DeconvolveCommand) -> tuple[Cohort, Store]:
    """Read both inputs, and begin the store that `run_fits` finishes."""
    reference = load_reference(job, options.reference, options)
    cohort = load_cohort(job, options.bulk, options)
    cohort = turn_if_transposed(job, cohort, options.bulk, options, genes=reference.labels("gene"))
    return cohort, plan_fits(job, cohort, reference, options)
