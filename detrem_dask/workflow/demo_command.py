"""`demo`: a small simulated study, analysed and scored against its truth."""

import logging
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine.storage import Store, files, require_free
from detrem_dask.engine.storage.leftovers import TemporaryFolder
from detrem_dask.errors import InputError
from detrem_dask.evaluation.evaluate_command import score
from detrem_dask.evaluation.evaluate_options import EvaluateCommand
from detrem_dask.evaluation.proportion_scores import POOLED
from detrem_dask.networks.calibrated.calibrated_options import CalibratedOptions
from detrem_dask.networks.network_command import network
from detrem_dask.networks.network_options import NetworkCommand
from detrem_dask.report.report_command import NAME as REPORT
from detrem_dask.report.report_command import write_report_for
from detrem_dask.simulate.simulate_command import simulate_network, simulate_reference
from detrem_dask.simulate.simulate_options import SimulateNetworkCommand, SimulateReferenceCommand
from detrem_dask.simulate.truth_store import COHORT
from detrem_dask.workflow.demo_options import DemoCommand
from detrem_dask.workflow.run_command import run
from detrem_dask.workflow.run_options import RunCommand

logger = logging.getLogger(__name__)

_INPUTS, _REFERENCE, _CONFIG_NAME, _CSNET = "inputs", "reference.h5ad", "config.toml", "csnet"
_CONFIG = f"""\
# `detrem-dask run {_CONFIG_NAME}` repeats the analysis. Paths are relative to this file.
bulk = "{_INPUTS}/{COHORT}"
reference = "{_INPUTS}/{_REFERENCE}"
out = "."

[deconvolve]
method = "robust"

[network]
method = "calibrated"
""".encode()
# What real cohorts have, and an analysis is not told
_FLAWS = {"depth_spread": 0.2, "hidden_factors": 3, "missing_type": 0.02}
# A score's heading and format
_PROPORTION_COLUMNS = {"ccc": ("concordance", "{:.2f}"), "rmse": ("RMSE", "{:.3f}")}
_NETWORK_COLUMNS = {
    "edges": ("edges", "{:,.0f}"),
    "false_share": ("false", "{:.0%}"),
    "tpr": ("found", "{:.0%}"),
    "relative_error": ("error", "{:.2f}"),
}


def demo(options: DemoCommand) -> dict[str, Store]:
    if options.out is None:
        raise InputError("--out is required: name the folder for the demo.")
    out, compute = files.resolve(options.out), options.settings(ComputeOptions)
    config, inputs = files.join(out, _CONFIG_NAME), files.join(out, _INPUTS)
    if files.read(config) != _CONFIG:
        require_free(config, overwrite=options.overwrite)
    logger.info("== Simulating a cohort and a single-nucleus reference")
    study = _simulate(options, inputs, compute)
    if options.dry_run:
        print("Then `run` on these inputs, and `network --method csnet`.")
        return {}
    files.write(config, _CONFIG)
    with TemporaryFolder() as temporary:
        logger.info("\n== Estimating the proportions, then the modules and networks")
        # `run` reads a local file, and `out` may be on an object store.
        local = Path(temporary, _CONFIG_NAME)
        local.write_bytes(_CONFIG)
        results = run(RunCommand.parse(compute | study | {"config": local, "report": False}))
    write_report_for(out, truth=inputs)
    logger.info("\n== Estimating the networks again with CSNet, the published method")
    csnet = files.join(out, _CSNET)
    settings = {"bulk": study["bulk"], "proportions": out, "method": "csnet", "out": csnet}
    network(NetworkCommand.parse(compute | settings))
    logger.info("\n== Scoring against the simulation's truth")
    estimates = results["deconvolution"].location, out, csnet
    print(_summary(*(_scores(estimate, inputs) for estimate in estimates)))
    print(f"\nOpen {files.join(str(options.out), REPORT)} for the plots and the top edges.")
    print(f"To analyse your own data, edit a copy of {files.join(str(options.out), _CONFIG_NAME)}.")
    return results


def _simulate(options: DemoCommand, folder: str, compute: dict[str, Any]) -> dict[str, str]:
    """One seed and one number of genes give the cohort and the reference the same cell types."""
    shared = compute | {"gene_count": options.gene_count, "seed": options.seed}
    cohort = {"out": folder, "sample_count": options.sample_count, **_FLAWS}
    study = {"bulk": files.join(folder, COHORT), "reference": files.join(folder, _REFERENCE)}
    simulate_network(SimulateNetworkCommand.parse(shared | cohort))
    simulate_reference(SimulateReferenceCommand.parse(shared | {"out": study["reference"]}))
    return study


def _scores(estimate: str, truth: str) -> pd.DataFrame:
    (scores, *_) = score(EvaluateCommand.parse({"estimate": estimate, "truth": truth})).values()
    return scores


def _summary(proportions: pd.DataFrame, calibrated: pd.DataFrame, csnet: pd.DataFrame) -> str:
    networks = pd.concat({"calibrated": calibrated, "CSNet": csnet}, names=["method"])
    networks["false_share"] = networks["false_share"].where(networks["edges"] > 0)
    aim = CalibratedOptions.parse({}).fdr
    caveats = (
        "Types run from the most abundant to the rarest, whose edges are the hardest to find. "
        "The cohort has three unrecorded factors and a cell type that the reference lacks, and "
        "CSNet allows for neither. Real data also have platform bias, so expect larger errors."
    )
    return f"""
RNA fractions
{_table(proportions.drop(POOLED), _PROPORTION_COLUMNS)}

Networks
{_table(networks, _NETWORK_COLUMNS)}

false: the share of the edges that are false. Calibrated aims at {aim:.0%}.
found: the share of the true edges that are found.
error: 0 for the true network, and 1 for an empty one.

{textwrap.fill(caveats, 80)}"""


def _table(scores: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> str:
    shown = {
        heading: scores[name].map(form.format, na_action="ignore")
        for name, (heading, form) in columns.items()
    }
    return pd.DataFrame(shown).reset_index().to_string(index=False, na_rep="-")
