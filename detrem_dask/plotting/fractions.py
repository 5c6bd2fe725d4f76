"""A deconvolution's proportions, with the groups and the truth that a user sets beside them."""

import logging
from dataclasses import dataclass
from typing import Any

import pandas as pd

from detrem_dask.engine.storage.store import Store
from detrem_dask.errors import InputError, some
from detrem_dask.evaluation.table_networks import stores_at
from detrem_dask.io.matching import match_samples
from detrem_dask.io.proportion_tables import read_proportions
from detrem_dask.io.sheets import read_sample_sheet
from detrem_dask.preparation.design import column

logger = logging.getLogger(__name__)

MOST_GROUPS = 12
_NAMES = {"cell": "Share of cells", "rna": "Share of RNA"}


@dataclass(frozen=True)
class Fractions:
    table: pd.DataFrame  # The fitted samples by types
    name: str


def read_fractions(store: Store, kind: str) -> Fractions:
    """`kind` is cell, rna or auto."""
    if kind == "auto":
        kind = "cell"
    if store.facts.get("cell_fractions_are_rna_fractions"):
        kind = "rna"
    labels = store.labels("sample"), store.labels("cell_type")
    return Fractions(pd.DataFrame(store.read(f"{kind}_fraction"), *labels).dropna(), _NAMES[kind])


def read_groups(samples: list[str], options: Any) -> pd.Series:
    """Each sample's group, from --samples and --group. Samples with none are left out."""
    sheet = read_sample_sheet(options.samples, options, (options.group,))
    rows = match_samples(
        *(samples, list(sheet.index), "the result", "the sample sheet"),
        intersect=True,
        allow_extra=True,
    )
    sheet = sheet.iloc[rows[rows >= 0]].set_axis(pd.Index(samples)[rows >= 0])
    if options.group in sheet and (is_empty := sheet[options.group].fillna("") == "").any():
        logger.warning("Leaving out, with no %r: %s", options.group, some(sheet.index[is_empty]))
        sheet = sheet[~is_empty]
    groups = column(sheet, options.group, "--group").astype(str)
    if not 1 <= groups.nunique() <= MOST_GROUPS:
        raise InputError(
            f"--group {options.group} has {groups.nunique():,} values, and a figure takes 1 to "
            f"{MOST_GROUPS}. Name a column of categories."
        )
    return groups


def beside_truth(store: Store, options: Any) -> tuple[Fractions, pd.DataFrame]:
    """The estimate and --truth over the samples and types that they share, each summing to 1."""
    truth, kind = _read_truth(store, options)
    estimate = read_fractions(store, kind)
    own = estimate.table
    types = [name for name in own if name in truth]
    if len(types) < 2:
        raise InputError(
            f"The estimate has the types {some(own, 64)} and the truth {some(truth, 64)}. At "
            "least two must have the same name."
        )
    truth = truth[types][truth[types].sum(axis=1, skipna=False) > 0]
    rows = match_samples(
        list(own.index), list(truth.index), "the estimate", "the truth", intersect=True
    )
    own, truth = (
        table.div(table.sum(axis=1), axis=0).fillna(0)
        for table in (own[types][rows >= 0], truth.iloc[rows[rows >= 0]])
    )
    return Fractions(own, estimate.name), truth.set_axis(own.index)


def _read_truth(estimate: Store, options: Any) -> tuple[pd.DataFrame, str]:
    source, kind = options.truth, options.fractions
    if stores := stores_at(source):
        store = stores.get("truth") or stores.get("deconvolution")
        if store is None:
            raise InputError(f"--truth {source} holds no proportions.")
        if "cell_fraction" not in store.plan["arrays"]:
            kind = "rna"
        return read_fractions(store, kind).table, kind
    if kind == "auto" and isinstance(source, str) and source.endswith("rna_fractions.tsv"):
        kind = "rna"
    table = read_proportions(source, options, estimate.labels("sample"), check_sums=False)
    return pd.DataFrame(table.values, table.samples, table.cell_types), kind
