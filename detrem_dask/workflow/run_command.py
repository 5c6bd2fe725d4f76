"""`run`: deconvolution, then the network on its RNA fractions, then the report."""

from detrem_dask.deconvolution.deconvolve_command import plan_deconvolution
from detrem_dask.deconvolution.fit_summary import run_fits
from detrem_dask.engine.job import open_job
from detrem_dask.engine.storage.store import Store
from detrem_dask.networks.network_command import estimate_network
from detrem_dask.preparation.design import load_design
from detrem_dask.workflow.config import read_config
from detrem_dask.workflow.run_options import RunCommand


def run(options: RunCommand) -> dict[str, Store]:
    overrides = {name: getattr(options, name) for name in options.model_fields_set - {"config"}}
    deconvolution, network = read_config(options.config, overrides)
    with open_job(network) as job:
        cohort = None
        if deconvolution is not None:
            cohort, store = plan_deconvolution(job, deconvolution)
            store = run_fits(job, store, cohort)
            if network.proportions is None and network.method != "bulk":
                network = network.model_copy(update={"proportions": store.location})
        estimate_network(job, load_design(job, network, cohort), network)
    if options.report and not job.dry_run:
        from detrem_dask.report.report_command import write_report_for

        write_report_for(job.out)
    kinds = ("network",) if deconvolution is None else ("deconvolution", "network")
    results = {kind: job.result(f"{kind}.zarr") for kind in kinds}
    return {kind: store for kind, store in results.items() if store is not None}
