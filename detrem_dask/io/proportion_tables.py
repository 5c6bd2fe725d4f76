"""Tables of cell-type proportions."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io import words
from detrem_dask.io.matching import locate_samples
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import Columns, require_unique
from detrem_dask.io.table_forms import open_table
from detrem_dask.limits import check_limit

logger = logging.getLogger(__name__)

_SUM_TOLERANCE = 0.05
_ROUNDING = 1e-9  # Solvers leave zeros this far below zero.


@dataclass(frozen=True)
class ProportionTable:
    samples: list[str]
    cell_types: list[str]
    values: np.ndarray  # (sample, type); all NaN for a sample that has none


def read_proportions(
    source: Any, options: TableOptions, samples: list[str] | None = None, check_sums: bool = True
) -> ProportionTable:
    """`samples` are the cohort's, which show on which side the table has its own."""
    table = open_table(source, options)
    table.require_rows()
    key = table.key_column(words.SAMPLE)
    others = [c for c in table.filled_columns() if c > key or (c < key and table.header[c])]
    if texts := table.text_columns(others):
        logger.info(f"{table.name}: the text columns {some(table.names(texts))} are left out")
    if not (numeric := [column for column in others if column not in texts]):
        raise InputError(f"{table.name} has no columns of numbers. Give one for each cell type.")
    columns = table.names(numeric)
    block = table.read(Columns([key], numeric, percent=True))
    rows, values = block.texts[0], block.values
    if _has_samples_in_columns(rows, columns, values, samples, table.header[key]):
        rows, columns, values = columns, rows, values.T
    if extra := [name for name in columns if _is_not_a_type(name)]:
        logger.info(f"{table.name}: {some(extra)} are not cell types, and are left out")
        values = values[:, [name not in extra for name in columns]]
        columns = [name for name in columns if name not in extra]
    if not columns:
        raise InputError(f"{table.name} has no cell types.")
    require_unique(rows, "sample", table.name)
    require_unique(columns, "cell type", table.name)
    check_limit("cell types", len(columns), table.name)
    values = _as_fractions(ProportionTable(rows, columns, values), table.name, check_sums)
    logger.info(f"Proportions: {len(rows):,} samples, and the types {some(columns, 64)}")
    return ProportionTable(rows, columns, values)


def _is_not_a_type(name: str) -> bool:
    return bool(words.FIT_STATISTIC.fullmatch(name)) or name.lower() in ("total", "sum")


def _has_samples_in_columns(
    rows: list[str], columns: list[str], values: np.ndarray, samples: list[str] | None, corner: str
) -> bool:
    """The labels decide; failing those, the sums; failing those, the first cell."""
    found = [int((locate_samples(samples or [], side) >= 0).sum()) for side in (rows, columns)]
    if found[0] != found[1]:
        return found[1] > found[0]
    if any(map(words.FIT_STATISTIC.fullmatch, rows + columns)):
        return any(map(words.FIT_STATISTIC.fullmatch, rows))
    finite = np.where(np.isfinite(values), values, 0)
    whole = [np.mean(_is_whole(s) | _is_whole(s / 100)) for s in (finite.sum(1), finite.sum(0))]
    if abs(whole[0] - whole[1]) > 0.5 and not words.SAMPLE.fullmatch(corner):
        return bool(whole[1] > whole[0])
    return words.CELL_TYPE.fullmatch(corner) is not None or bool(whole[1] - whole[0] > 0.9)


def _is_whole(sums: np.ndarray) -> np.ndarray:
    return np.abs(sums - 1) <= _SUM_TOLERANCE


def _as_fractions(read: ProportionTable, name: str, check_sums: bool) -> np.ndarray:
    values = read.values
    has_values = ~np.isnan(values).all(axis=1)
    if not has_values.any():
        raise InputError(f"{name} has no proportions for any sample.")
    is_missing = np.isnan(values) & has_values[:, None] & check_sums
    for sample, cell_type in np.argwhere(is_missing | np.isinf(values) | (values < -_ROUNDING))[:1]:
        value = values[sample, cell_type]
        raise InputError(
            f"{name} has {'no value' if np.isnan(value) else f'{value:g}'} for "
            f"{read.cell_types[cell_type]!r} in sample {read.samples[sample]!r}. A proportion is "
            "a finite number, and is not negative."
        )
    sums = np.nansum(values, axis=1)
    scale = 100 if np.median(sums[has_values]) > 10 else 1
    wrong = np.flatnonzero(has_values & ~_is_whole(sums / scale))
    if check_sums and len(wrong):
        raise InputError(
            f"In {name}, the proportions of {some(read.samples[i] for i in wrong)} do not sum to "
            f"about {scale} (the first sums to {sums[wrong[0]]:.4g}). Add any missing cell type, "
            "remove what is not one, or rescale."
        )
    if scale == 100:
        logger.info(f"{name} holds percentages")
    return np.ascontiguousarray(np.maximum(values, 0) / scale)
