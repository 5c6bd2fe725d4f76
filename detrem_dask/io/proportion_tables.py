"""Tables of cell-type proportions."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import sample_counter
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers, roles, words
from detrem_dask.io.tables.table import Columns, require_unique
from detrem_dask.io.tables.table_forms import open_table
from detrem_dask.limits import LIMITS, check_limit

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
    count = sample_counter(samples or [])
    labels = [
        column
        for place, column in enumerate(table.filled_columns())
        if not place or not roles.is_measure([row[column] for row in table.head])
    ]
    cells = dict(zip(labels, table.read_texts(labels), strict=True))
    # Whole numbers may be percentages, so they name the samples only if those are numbered.
    cells = {
        column: own
        for column, own in cells.items()
        if column == labels[0]
        or words.ANY_LABEL.fullmatch(table.header[column])
        or any(map(numbers.is_text, own))
        or 2 < len(set(own)) == len(own) < 2 * count(own)
    }
    key = roles.key_column(table, roles.SAMPLES, count, cells)
    roles.require_wide(table, key, cells[key])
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
    is_absolute = any(map(words.ABSOLUTE_SCORE.fullmatch, columns))
    is_type = np.array([not _is_not_a_type(name) for name in columns])
    is_type[is_type] = _sum_to_a_whole(values[:, is_type])
    if extra := [name for name, keep in zip(columns, is_type, strict=True) if not keep]:
        logger.info(f"{table.name}: {some(extra)} are not cell types, and are left out")
        values, columns = values[:, is_type], np.array(columns, object)[is_type].tolist()
    if is_absolute:
        logger.info(f"{table.name} holds absolute scores, so each row is divided by its sum")
        sums = np.nansum(values, axis=1, keepdims=True)
        values = values / np.where(sums > 0, sums, np.nan)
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


def _sum_to_a_whole(values: np.ndarray) -> np.ndarray:
    """The run of columns that sums to 1 or 100 far better than all do; else all of them."""
    count = values.shape[1]
    is_type, values = np.ones(count, bool), np.nan_to_num(values, posinf=0, neginf=0)
    if count > 2 * LIMITS["cell types"] or (values.any(axis=1)).sum() < 3:
        return is_type
    ends = np.cumsum(np.pad(values, ((0, 0), (1, 0))), axis=1)

    def error(start: int, stop: int) -> float:
        sums = ends[:, stop] - ends[:, start]
        sums = sums[sums != 0]  # A sample may have no proportions.
        is_rare = 2 * len(sums) < len(values)
        return np.inf if is_rare else min(np.abs(sums / whole - 1).max() for whole in (1, 100))

    runs = {(a, b): error(a, b) for a in range(count) for b in range(a + 2, count + 1)}
    # Rounding to three decimals leaves this much.
    if (least := min(runs.values(), default=1)) < 5e-4 * count:
        good = [run for run, found in runs.items() if found <= 5 * least + 1e-6]
        start, stop = max(good, key=lambda run: run[1] - run[0])
        is_type[:start] = is_type[stop:] = False
    return is_type


def _has_samples_in_columns(
    rows: list[str], columns: list[str], values: np.ndarray, samples: list[str] | None, corner: str
) -> bool:
    """The labels decide; failing those, the sums; failing those, the first cell."""
    found = list(map(sample_counter(samples or []), (rows, columns)))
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
