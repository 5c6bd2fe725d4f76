"""`evaluate`."""

import logging
from typing import Any

import pandas as pd

from detrem_dask.data.network import Network, as_network
from detrem_dask.data.results import find_results
from detrem_dask.engine import open_scratch_job
from detrem_dask.engine.storage import fetched, files, write_outputs
from detrem_dask.errors import InputError
from detrem_dask.evaluation.evaluate_options import (
    EvaluateCommand,
    NetworkScoring,
    ProportionScoring,
)
from detrem_dask.evaluation.network_scoring import network_tables
from detrem_dask.evaluation.proportion_scoring import proportion_table
from detrem_dask.evaluation.table_networks import edge_networks, matrix_networks
from detrem_dask.io.tsv import tsv
from detrem_dask.options import Options, flag
from detrem_dask.simulate.truth_store import TrueNetwork

logger = logging.getLogger(__name__)

PROPORTION_SCORES = "proportion_scores.tsv"
NETWORK_SCORES, NETWORK_ROC = "network_scores.tsv", "network_roc.tsv"


def evaluate(options: EvaluateCommand) -> pd.DataFrame | None:
    tables = score(options)
    if not tables:
        return None
    shown = tables[NETWORK_ROC] if options.roc else next(iter(tables.values()))
    print(formatted(shown))
    if options.out is not None:
        _write(tables, options)
    return shown


def score(options: EvaluateCommand) -> dict[str, pd.DataFrame]:
    """Tables by file name. A dry run gives none."""
    for source in (options.estimate, options.truth, options.stains):
        if isinstance(source, str) and not files.exists(files.resolve(source)):
            raise InputError(f"{source} does not exist.")
    with open_scratch_job(options, options.out and files.resolve(options.out)) as job:
        sides = [_stored_network(side, options) for side in (options.estimate, options.truth)]
        if options.tables == "proportions" and not all(sides):
            _refuse(options, NetworkScoring, "networks")
            return {PROPORTION_SCORES: proportion_table(job, options)} if job.admit([]) else {}
        _refuse(options, ProportionScoring, "proportions")
        estimate = sides[0] or _table_network(options.estimate, options)
        truth = sides[1] or _table_network(options.truth, options)
        tables = network_tables(job, estimate, truth, options)
        return dict(zip((NETWORK_SCORES, NETWORK_ROC), tables or (), strict=False))


def formatted(table: pd.DataFrame) -> str:
    return table.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="NA")


def _stored_network(source: Any, options: EvaluateCommand) -> Network | None:
    if (results := find_results(source)) is None:
        return None
    if store := results.get("network") or results.get("sensitivity"):
        return as_network(store)
    truth = results.get("truth")
    return TrueNetwork(truth, options.group) if truth and "module" in truth else None


def _table_network(source: Any, options: EvaluateCommand) -> Network:
    if results := find_results(source):
        raise InputError(f"{results.name} holds no network.")
    with fetched(source) as local:
        return (edge_networks if options.tables == "edges" else matrix_networks)(local, options)


def _refuse(options: EvaluateCommand, group: type[Options], kind: str) -> None:
    for name, field in group.model_fields.items():
        if getattr(options, name) != field.default:
            raise InputError(f"{flag(name)} applies only when {kind} are scored.")


def _write(tables: dict[str, pd.DataFrame], options: EvaluateCommand) -> None:
    contents = {}
    for name, table in tables.items():
        table, path = table.reset_index(), files.join(files.resolve(options.out), name)
        contents[path] = tsv(list(table), table.itertuples(index=False))
    write_outputs(contents, overwrite=options.overwrite)
