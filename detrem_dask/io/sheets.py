"""Small tables: sample sheets, gene lists, cell sizes, splits and gene maps."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io import numbers, words
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import Columns, Table, as_cell, as_label, require_unique
from detrem_dask.io.table_forms import open_table

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

_PADDED_CODE = re.compile(r"0\d+")
_HALF = re.compile("half|split|fold", re.IGNORECASE)
_SIZE = re.compile(r"(cell[\W_]*)?sizes?", re.IGNORECASE)


def read_sample_sheet(
    source: Any, options: TableOptions, text_columns: Collection[str] = ()
) -> "pd.DataFrame":
    """Indexed by sample. Columns of numbers are floats, and empty cells are missing."""
    table = open_table(source, options, headed=True)
    frame = _frame(table, table.key_column(words.SAMPLE), text_columns)
    require_unique(list(frame.index), "sample", table.name)
    return frame


def read_gene_list(source: Any, options: TableOptions) -> list[str]:
    if isinstance(source, set | frozenset):
        source = sorted(source)
    if not isinstance(source, str | Path) and getattr(source, "ndim", 1) == 1:
        return [gene for gene in (as_label(as_cell(value)) for value in source) if gene]
    table = open_table(source, options)
    columns = _after_row_numbers(table)
    named = [column for column in columns if words.GENE.fullmatch(table.header[column])]
    key = (named or columns)[0]
    if not named and key == 0 and not table.header[0] and sum(map(bool, table.header)) < 2:
        table.first_line = 0  # What looked like a title may be a gene, and a title does no harm.
    rows = [list(map(as_label, cells)) for _, cells in table.rows(ragged=True)]
    is_one_line = len(rows) == 1 and not table.has_header
    genes = [gene for gene in (rows[0] if is_one_line else [row[key] for row in rows]) if gene]
    if not named and not is_one_line and any(any(row[key + 1 :]) for row in rows):
        logger.warning(f"{table.name} has several columns. Only the first names the genes.")
    if not genes:
        raise InputError(f"{table.name} names no genes. Write one on each line.")
    return genes


def read_cell_sizes(source: Any, options: TableOptions) -> dict[str, float]:
    table = open_table(source, options)
    table.require_rows()
    columns = table.filled_columns()
    if len(table.head) == 1 and table.has_header and not _SIZE.fullmatch(table.header[-1]):
        columns = [column for column in columns if numbers.is_number(table.head[0][column])]
        types, sizes = table.names(columns), table.read(Columns([0], columns)).values[0]
    else:
        key, column = _pair(table, words.CELL_TYPE, _SIZE, "cell type", "size")
        block = table.read(Columns([key], [column]))
        types, sizes = block.texts[0], block.values[:, 0]
    require_unique(types, "cell type", table.name)
    for name, size in zip(types, sizes.tolist(), strict=True):
        if not 0 < size < math.inf:
            raise InputError(f"{table.name} gives {name!r} the size {size:g}. It must be positive.")
    return dict(zip(types, sizes.tolist(), strict=True))


def read_split(source: Any, options: TableOptions) -> dict[str, str]:
    table = open_table(source, options)
    table.require_rows()
    samples, halves = table.read_texts(_pair(table, words.SAMPLE, _HALF, "sample", "half"))
    require_unique(samples, "sample", table.name)
    if "" in halves:
        raise InputError(f"{table.name} gives no half for {samples[halves.index('')]!r}. Add it.")
    return dict(zip(samples, halves, strict=True))


def read_gene_map(source: Any, options: TableOptions) -> dict[str, str]:
    """From the first column to the second, or from transcripts to genes in either order."""
    table = open_table(source, options)
    table.require_rows()
    columns = _after_row_numbers(table)[:2]
    if len(columns) < 2:
        raise InputError(f"{table.name} needs two columns: the files' IDs, then the gene names.")
    if [bool(words.TRANSCRIPT.match(table.head[-1][c])) for c in columns] == [False, True]:
        columns.reverse()
    names: dict[str, str] = {}
    clashes = set()
    for _, cells in table.rows(ragged=True):
        old, new = (as_label(cells[column]) for column in columns)
        if old and not numbers.is_missing(new) and names.setdefault(old, new) != new:
            clashes.add(old)
    if clashes:
        logger.warning(
            f"{table.name} gives several names to {some(sorted(clashes))}, which stay as they are."
        )
    return {old: new for old, new in names.items() if old not in clashes}


def _after_row_numbers(table: Table) -> list[int]:
    return (table.filled_columns() or [0])[table.has_row_numbers() :]


def _pair(
    table: Table, role: re.Pattern[str], heading: re.Pattern[str], *what: str
) -> tuple[int, int]:
    """The column of labels, and the one other column or the one that `heading` names."""
    key = table.key_column(role)
    others = [column for column in table.filled_columns() if column != key]
    others = [c for c in others if heading.fullmatch(table.header[c])] or [
        column for column in others if column > key or table.header[column]
    ]
    if len(others) != 1:
        raise InputError(
            f"{table.name} needs two columns, the {what[0]} and its {what[1]}, or else a column "
            f"named {what[1]!r}. Its first row is {some(table.head[0])}."
        )
    return key, others[0]


def _frame(table: Table, key: int, text_columns: Collection[str]) -> "pd.DataFrame":
    import pandas as pd

    table.require_rows()
    others = [c for c, name in enumerate(table.header) if name and c != key]
    require_unique(table.names(others), "column", table.name)
    labels, *texts = table.read_texts([key, *others])
    columns: dict[str, Any] = {
        table.header[column]: np.array([cell or None for cell in cells], object)
        for column, cells in zip(others, texts, strict=True)
    }
    numeric = [
        column
        for column, cells in zip(others, texts, strict=True)
        if table.header[column] not in text_columns
        and not any(numbers.is_text(cell) or _PADDED_CODE.fullmatch(cell) for cell in set(cells))
    ]
    if numeric:
        values = table.read(Columns([key], numeric, percent=True)).values
        columns.update(zip(table.names(numeric), values.T, strict=True))
    return pd.DataFrame(columns, pd.Index(labels, dtype=object, name=table.header[key] or None))
