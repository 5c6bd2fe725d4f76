"""Small tables: sample sheets, gene lists, cell sizes and splits."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.matching import gene_counter, locate_samples, sample_counter
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers, roles, words
from detrem_dask.io.tables.table import Columns, Table, as_cell, as_label, require_unique
from detrem_dask.io.tables.table_forms import open_table
from detrem_dask.labels import Genes

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

_PADDED_CODE = re.compile(r"0\d+")
# Of the words for a missing number, those that nobody uses for a category
_GAP = re.compile(r"NA|<NA>|NaN|nan|#?N/A|n/a|#NV|NULL")
_HALF = re.compile("half|split|fold", re.IGNORECASE)
_SIZE = re.compile(r"(cell[\W_]*)?sizes?", re.IGNORECASE)


def read_sample_sheet(
    source: Any,
    options: TableOptions,
    text_columns: Collection[str] = (),
    samples: list[str] | None = None,
) -> "pd.DataFrame":
    """Indexed by its column of `samples`. Columns of numbers are floats, and gaps are missing."""
    table = open_table(source, options, headed=True)
    table.require_rows()
    key = roles.key_column(table, roles.SAMPLES, sample_counter(samples or []))
    frame = _frame(table, key, {words.find_name(name, table.header) for name in text_columns})
    require_unique(list(frame.index), "sample", table.name)
    return frame


def read_gene_list(source: Any, options: TableOptions, among: Genes | None = None) -> list[str]:
    """From a table, the column that has the most of the genes `among`."""
    if isinstance(source, set | frozenset):
        source = sorted(source)
    if not isinstance(source, str | Path) and getattr(source, "ndim", 1) == 1:
        return [gene for gene in (as_label(as_cell(value)) for value in source) if gene]
    table = open_table(source, options)
    is_numbered = roles.is_row_numbers("", [row[0] for row in table.head])
    is_named = any(map(words.GENE.fullmatch, table.header))
    if not (table.header[0] or is_numbered or is_named) and sum(map(bool, table.header)) < 2:
        table.first_line = 0  # What looked like a title may be a gene, and a title does no harm.
    rows = [list(map(as_label, cells)) for _, cells in table.rows(ragged=True)]
    if len(rows) == 1 and not table.has_header:
        genes = list(filter(None, rows[0]))
    else:
        texts = {c: [row[c] for row in rows] for c in table.filled_columns() or [0]}
        named = {c: cells for c, cells in texts.items() if words.GENE.fullmatch(table.header[c])}
        if among is None and options.gene_key is None:
            texts = named or texts
        count = None if among is None or len(texts) == 1 else gene_counter(among)
        genes = list(
            filter(None, texts.pop(key := roles.key_column(table, roles.GENES, count, texts)))
        )
        if not named and any(
            count(cells) if count else any(cells) for c, cells in texts.items() if c > key
        ):
            logger.warning(f"{table.name} has several columns. Only {table.describe(key)} is read.")
    if not genes:
        raise InputError(f"{table.name} names no genes. Write one on each line.")
    return genes


def read_cell_sizes(
    source: Any, options: TableOptions, cell_types: list[str] | None = None
) -> dict[str, float]:
    table = open_table(source, options)
    table.require_rows()
    columns = table.filled_columns()
    if len(table.head) == 1 and table.has_header and not _SIZE.fullmatch(table.header[-1]):
        columns = [column for column in columns if numbers.is_number(table.head[0][column])]
        types, sizes = table.names(columns), table.read(Columns([0], columns)).values[0]
    else:
        key, column = _pair(table, roles.TYPES, cell_types, _SIZE, "size")
        block = table.read(Columns([key], [column]))
        types, sizes = block.texts[0], block.values[:, 0]
    require_unique(types, "cell type", table.name)
    for name, size in zip(types, sizes.tolist(), strict=True):
        if not 0 < size < math.inf:
            raise InputError(f"{table.name} gives {name!r} the size {size:g}. It must be positive.")
    types = _spelt_as(types, cell_types or [])
    return dict(zip(types, sizes.tolist(), strict=True))


def read_split(
    source: Any, options: TableOptions, samples: list[str] | None = None
) -> dict[str, str]:
    table = open_table(source, options)
    table.require_rows()
    samples, halves = table.read_texts(_pair(table, roles.SAMPLES, samples, _HALF, "half"))
    require_unique(samples, "sample", table.name)
    if "" in halves:
        raise InputError(f"{table.name} gives no half for {samples[halves.index('')]!r}. Add it.")
    return dict(zip(samples, halves, strict=True))


def _spelt_as(names: list[str], known: list[str]) -> list[str]:
    places = locate_samples(names, known)
    return [known[place] if place >= 0 else name for name, place in zip(names, places, strict=True)]


def _pair(
    table: Table, role: roles.Role, known: list[str] | None, heading: re.Pattern[str], what: str
) -> tuple[int, int]:
    """The column of labels, and the one other column or the one that `heading` names."""
    key = roles.key_column(table, role, sample_counter(known or []))
    others = [column for column in table.filled_columns() if column != key]
    others = [c for c in others if heading.fullmatch(table.header[c])] or [
        column for column in others if column > key or table.header[column] or len(others) == 1
    ]
    if len(others) != 1:
        raise InputError(
            f"{table.name} needs two columns, the {role.noun} and each one's {what}, or else a "
            f"column named {what!r}. Its first row is {some(table.head[0])}."
        )
    return key, others[0]


def _frame(table: Table, key: int, text_columns: Collection[str | None]) -> "pd.DataFrame":
    import pandas as pd

    others = [
        c for c, name in enumerate(table.header) if name and (c != key or name in text_columns)
    ]
    require_unique(table.names(others), "column", table.name)
    labels, *texts = table.read_texts([key, *others])
    columns: dict[str, Any] = {
        table.header[column]: np.array(
            [None if not cell or _GAP.fullmatch(cell) else cell for cell in cells], object
        )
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
