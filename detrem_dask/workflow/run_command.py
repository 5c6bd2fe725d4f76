"""`run`: deconvolution, then the network on its RNA fractions, then findings and the report."""

from typing import Any

import numpy as np

from detrem_dask.deconvolution.deconvolve_command import estimate_proportions
from detrem_dask.deconvolution.deconvolver import Task
from detrem_dask.engine import open_job
from detrem_dask.engine.storage import Store
from detrem_dask.networks.network_command import estimate_network
from detrem_dask.preparation.design import load_design
from detrem_dask.workflow.config import read_config, read_findings
from detrem_dask.workflow.run_findings import check_findings, check_traits, run_findings
from detrem_dask.workflow.run_options import RunCommand


def run(options: RunCommand) -> dict[str, Store]:
    overrides = {name: getattr(options, name) for name in options.model_fields_set - {"config"}}
    deconvolution, network = read_config(options.config, overrides)
    findings = read_findings(options.config, network)
    check_findings(findings, deconvolution)
    with open_job(network) as job:
        cohort = None
        if deconvolution is not None:
            task, store = estimate_proportions(job, deconvolution)
            cohort = task.cohort
            if network.proportions is None and network.needs_proportions:
                proportions = store.location if store else _stand_in(task)
                network = network.model_copy(update={"proportions": proportions})
        design = load_design(job, network, cohort)
        check_traits(findings, design.samples)
        estimate_network(job, design, network)
    found = {} if job.dry_run else run_findings(findings, deconvolution)
    if options.report and not job.dry_run:
        from detrem_dask.report.report_command import write_report_for

        write_report_for(job.out, network.sheet_source)
    kinds = ("network",) if deconvolution is None else ("deconvolution", "network")
    results = {kind: job.result(f"{kind}.zarr") for kind in kinds} | found
    return {kind: store for kind, store in results.items() if store is not None}


def _stand_in(task: Task) -> Any:
    """Proportions of the right shape, on which a dry run checks and plans the network."""
    import pandas as pd

    samples, types = task.cohort.samples, task.problem.types.names
    shares = np.random.default_rng(0).dirichlet(np.ones(len(types)), len(samples))
    return pd.DataFrame(shares, samples, types)
