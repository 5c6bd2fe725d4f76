"""The findings that a config asks for. Their inputs are checked before the long stages begin."""

import logging
from typing import Any

import numpy as np

from detrem_dask.deconvolution.deconvolve_command import deconvolve
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.engine.storage import Store, files
from detrem_dask.errors import InputError
from detrem_dask.findings.associate_options import AssociateCommand
from detrem_dask.findings.enrich_options import EnrichCommand
from detrem_dask.findings.replicate_options import ReplicateCommand
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.logs import quiet_below

Findings = dict[str, dict[str, Any]]  # The options of each, by its command
_OTHER_COHORT = "replication-proportions"


def check_findings(findings: Findings, deconvolution: DeconvolveCommand | None) -> None:
    for name, key in (("enrich", "gene_sets"), ("replicate", "bulk"), ("replicate", "proportions")):
        given = findings.get(name, {}).get(key)
        for path in given if key == "bulk" and isinstance(given, list) else [given]:
            if isinstance(path, str) and not (
                files.exists(at := files.resolve(path)) or files.names(at)
            ):
                raise InputError(f"{path} does not exist.")
    if deconvolution is None and "proportions" not in findings.get("replicate", ["proportions"]):
        raise InputError("[replicate] needs `proportions`, as the config has no reference.")


def check_traits(findings: Findings, samples: list[str]) -> None:
    if "associate" in findings:
        from detrem_dask.findings.study import read_traits, trait_sheet

        options = AssociateCommand.parse(findings["associate"])
        with quiet_below(logging.ERROR):  # `associate` says it all again.
            sheet = trait_sheet(options, samples)
            read_traits(sheet, np.arange(len(sheet)), options)


def run_findings(
    findings: Findings, deconvolution: DeconvolveCommand | None
) -> dict[str, Store | None]:
    if not findings:
        return {}
    from detrem_dask.findings.associate_command import associate
    from detrem_dask.findings.enrich_command import enrich
    from detrem_dask.findings.replicate_command import replicate

    results = {}
    if "enrich" in findings:
        results["enrichment"] = enrich(EnrichCommand.parse(findings["enrich"]))
    if "associate" in findings:
        results["association"] = associate(AssociateCommand.parse(findings["associate"]))
    if given := findings.get("replicate"):
        options = ReplicateCommand.parse(
            {"proportions": files.join(given["out"], _OTHER_COHORT)} | given
        )
        if deconvolution is not None and "proportions" not in given:
            changes = options.settings(BulkOptions) | {
                "bulk": options.bulk,
                "out": options.proportions,
            }
            deconvolve(deconvolution.model_copy(update=changes))
        results["replication"] = replicate(options)
    return results
