"""A deconvolution's proportions, with the groups and the truth that a user sets beside them."""

import logging
from dataclasses import dataclass
from typing import Any

import pandas as pd

from detrem_dask.data.proportions import Share, as_frame, load_proportions, stored_proportions
from detrem_dask.engine.storage import Arrays
from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import match_samples
from detrem_dask.preparation.design import column, load_sheet

logger = logging.getLogger(__name__)

MOST_GROUPS = 12
_NAMES = {"cell": "Share of cells", "rna": "Share of RNA"}


@dataclass(frozen=True)
class Fractions:
    table: pd.DataFrame  # The fitted samples by types
    name: str


def read_fractions(store: Arrays, kind: str) -> Fractions:
    """`kind` is cell, rna or auto."""
    found = stored_proportions(store)
    has_cells = "cell" in found and not store.plan.attributes.get(
        "cell_fractions_are_rna_fractions"
    )
    share: Share = "cell" if (has_cells and kind != "rna") or "rna" not in found else "rna"
    return Fractions(as_frame(found[share]).dropna(), _NAMES[share])


def read_groups(samples: list[str], options: Any) -> pd.Series:
    """Each sample's group, from --samples and --group. Samples with none are left out."""
    sheet = load_sheet(options.samples, options, samples, [options.group], intersect=True)
    if options.group in sheet and (is_empty := sheet[options.group].fillna("") == "").any():
        unnamed = some(sheet.index[is_empty])
        logger.warning(f"Leaving out samples that have no {options.group!r}: {unnamed}.")
        sheet = sheet[~is_empty]
    groups = column(sheet, options.group, "--group").astype(str)
    if not 1 <= groups.nunique() <= MOST_GROUPS:
        raise InputError(
            f"--group {options.group} has {groups.nunique():,} values, and a figure takes 1 to "
            f"{MOST_GROUPS}. Name a column of categories."
        )
    return groups


def beside_truth(store: Arrays, options: Any) -> tuple[Fractions, pd.DataFrame]:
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


def _read_truth(estimate: Arrays, options: Any) -> tuple[pd.DataFrame, str]:
    found = load_proportions(options.truth, options, estimate.labels("sample"))
    asked = "cell" if options.fractions == "auto" else options.fractions
    share = asked if asked in found else next(iter(found))
    return as_frame(found[share]), asked if share == "given" else share
