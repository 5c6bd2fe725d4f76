"""`evaluate`."""

import logging
import tempfile
from typing import Any

import pandas as pd

from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.store import Store
from detrem_dask.errors import InputError
from detrem_dask.evaluation.evaluate_options import (
    EvaluateCommand,
    NetworkScoring,
    ProportionScoring,
)
from detrem_dask.evaluation.network_scoring import network_tables
from detrem_dask.evaluation.proportion_scoring import proportion_table
from detrem_dask.evaluation.table_networks import (
    Networks,
    edge_networks,
    matrix_networks,
    stored_networks,
    stores_at,
)
from detrem_dask.io.tsv import tsv
from detrem_dask.options import Options, flag
from detrem_dask.simulate.truth_store import has_networks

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
    with tempfile.TemporaryDirectory(prefix="detrem-") as temporary:
        # Nothing is kept, but batch jobs need a folder that they can read.
        folder = options.out if options.cluster else temporary
        with open_job(options.model_copy(update={"out": folder})) as job:
            if not _is_about_networks(options):
                _refuse(options, NetworkScoring, "networks")
                table = proportion_table(job, options)
                return {} if job.dry_run else {PROPORTION_SCORES: table}
            _refuse(options, ProportionScoring, "proportions")
            sides = (_networks(job, side, options) for side in (options.estimate, options.truth))
            tables = network_tables(job, next(sides), next(sides), options)
            return dict(zip((NETWORK_SCORES, NETWORK_ROC), tables or (), strict=False))


def formatted(table: pd.DataFrame) -> str:
    return table.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="NA")


def _network_store(source: Any) -> Store | None:
    stores = stores_at(source)
    truth = stores.get("truth")
    return stores.get("network") or (truth if truth and has_networks(truth) else None)


def _is_about_networks(options: EvaluateCommand) -> bool:
    sides = options.estimate, options.truth
    return options.tables != "proportions" or all(map(_network_store, sides))


def _networks(job: Job, source: Any, options: EvaluateCommand) -> Networks:
    if store := _network_store(source):
        return stored_networks(store, options.group)
    if stores_at(source):
        raise InputError(f"{source} holds no network.")
    read = edge_networks if options.tables == "edges" else matrix_networks
    return read(job.local(source), options)


def _refuse(options: EvaluateCommand, group: type[Options], kind: str) -> None:
    for name, field in group.model_fields.items():
        if getattr(options, name) != field.default:
            raise InputError(f"{flag(name)} applies only when {kind} are scored.")


def _write(tables: dict[str, pd.DataFrame], options: EvaluateCommand) -> None:
    contents = {}
    for name, table in tables.items():
        table, path = table.reset_index(), files.join(files.resolve(options.out), name)
        contents[path] = tsv(list(table), table.itertuples(index=False))
        if not options.overwrite and files.read(path) not in (None, contents[path]):
            raise InputError(f"{path} holds other scores. Pass --overwrite to replace it.")
    for path, content in contents.items():
        files.write(path, content)
