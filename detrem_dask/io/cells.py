"""The type and subject of each cell of a reference."""

import logging
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.formats.matrix import Coded, Readers, code, decode
from detrem_dask.io.matching import locate_samples, sample_counter
from detrem_dask.io.opening import DamageError
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.io.tables import numbers, roles, words
from detrem_dask.io.tables.table import Table, require_spelt_alike, require_unique
from detrem_dask.io.tables.table_forms import open_table
from detrem_dask.limits import LIMITS
from detrem_dask.options import flag

logger = logging.getLogger(__name__)

ONE_SUBJECT = "all"
_CELL_COUNT = re.compile(r"(psbulk_)?(n|num)?[\W_]*cells|cell[\W_]*counts?|n[\W_]*nuclei", re.I)


@dataclass(frozen=True)
class CellTable:
    """The table that --cells gives."""

    table: Table

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def texts(self) -> dict[int, list[str]]:
        columns = self.table.filled_columns()
        return dict(zip(columns, self.table.read_texts(columns), strict=True))

    def count_among(self, labels: list[str]) -> int:
        keys = filter(roles.tells_rows_apart, self.texts.values())
        return max(map(sample_counter(labels), keys), default=0)

    def columns_for(self, cells: list[str], name: str) -> Readers:
        """Its columns, in the order of a matrix's cells."""
        table = self.table
        require_unique(cells, "cell", name)
        key = roles.key_column(table, roles.CELLS, sample_counter(cells), texts=self.texts)
        require_unique(own := self.texts[key], "cell", self.name)
        rows = locate_samples(cells, own)
        found = int((rows >= 0).sum())
        if 2 * found < min(len(cells), len(own)):
            raise InputError(
                f"Only {found:,} cells are in both {name} ({some(cells, 3)}) and {self.name} "
                f"({some(own, 3)}). Give the table a column with the matrix's cell names."
            )
        if found < len(own):
            logger.info(f"{len(own) - found:,} cells of {self.name} are not in {name}")

        def read(column: int) -> Coded:
            return code(decode((rows, self.texts[column])))

        return {table.header[c]: partial(read, c) for c in self.texts if table.header[c]}


@dataclass(frozen=True)
class Groups:
    subjects: list[str]
    cell_types: list[str]
    of_row: np.ndarray  # subject × number of types + type, or −1 for a row that is left out
    cells: np.ndarray  # (subject, type)
    are_pseudobulk: bool


def open_cell_table(options: ReferenceOptions) -> CellTable:
    table = open_table(options.cells, options, headed=True)
    table.require_rows()
    require_unique(list(filter(None, table.header)), "column", table.name)
    return CellTable(table)


def group_cells(columns: Readers, options: ReferenceOptions, name: str) -> Groups:
    """`columns` describe the rows of the matrix, and come from the file `name`."""
    types = _column(columns, "cell_type_key", options, name)
    if options.subject_key == "none" and "none" not in columns:
        subjects: Coded = (np.zeros(len(types[0]), np.intp), [ONE_SUBJECT])
    else:
        subjects = _column(columns, "subject_key", options, name)
    if len(types[0]) != len(subjects[0]):
        raise DamageError("its columns differ in length")
    is_kept = (types[0] >= 0) & (subjects[0] >= 0)
    if not is_kept.any():
        raise InputError(f"No cell of {name} has both a type and a subject. {_candidates(columns)}")
    if left_out := int((~is_kept).sum()):
        logger.warning(f"{left_out:,} cells have no type or no subject, and are left out.")
    (subject, subject_names), (cell_type, type_names) = (
        _in_order(codes[is_kept], names) for codes, names in (subjects, types)
    )
    if len(type_names) > LIMITS["cell types"]:
        raise InputError(
            f"The column {options.cell_type_key!r} of {name} has {len(type_names):,} cell types, "
            f"and the limit is {LIMITS['cell types']}. {_candidates(columns)}"
        )
    require_spelt_alike(type_names, f"The column {options.cell_type_key!r} of {name}")
    for label in sorted({"NA", "nan", "None"} & {*type_names, *subject_names}):
        logger.warning(f"{name}: {label!r} is read as a label. Empty it where it means none.")
    group = subject * len(type_names) + cell_type
    counts = _cell_counts(columns, is_kept, group, options, name)
    if counts is None and len(subject_names) > max(0.9 * len(group), len(type_names)):
        raise InputError(
            f"The column {options.subject_key!r} of {name} has {len(subject_names):,} values for "
            f"{len(group):,} cells, so it names cells and not subjects. Give --subject-key the "
            f"column of donors, or 'none'. {_candidates(columns)}"
        )
    require_spelt_alike(subject_names, f"The column {options.subject_key!r} of {name}")
    shape = (len(subject_names), len(type_names))
    cells = np.bincount(group, counts, shape[0] * shape[1]).reshape(shape).astype(np.float64)
    if counts is None and cells.max() == 1:
        logger.warning(
            f"{name} has one row for each subject and type, and each counts as one cell. If they "
            "are sums of cells, name the column that counts them with --cell-count-key."
        )
    of_row = np.full(len(is_kept), -1, np.intp)
    of_row[is_kept] = group
    return Groups(subject_names, type_names, of_row, cells, counts is not None)


def _column(columns: Readers, option: str, options: ReferenceOptions, name: str) -> Coded:
    key = getattr(options, option)
    if (found := words.find_name(key, columns)) is None:
        alone = ", or 'none' for a single subject" if option == "subject_key" else ""
        raise InputError(
            f"{name} has no column {key!r}. Give {flag(option)} the right one{alone}. "
            f"{_candidates(columns)}"
        )
    codes, names = columns[found]()
    # Categories that differ only by stray spaces are one label by now, and an empty one is none.
    merged, names = code([unicodedata.normalize("NFC", label) for label in names])
    return np.append(merged, -1)[codes], names


def _in_order(codes: np.ndarray, names: list[str]) -> Coded:
    """Drop the names that are not used, and order the rest by their first row."""
    used, first = np.unique(codes, return_index=True)
    used = used[np.argsort(first)]
    place = np.empty(len(names), np.intp)
    place[used] = np.arange(len(used))
    return place[codes], [names[number] for number in used]


def _candidates(columns: Readers) -> str:
    """The columns that could group cells first, each with its number of values."""
    sizes = {}
    for column, read in columns.items():
        codes, names = read()
        sizes[column] = (len(names) > max(len(codes) // 2, 1) or len(names) < 2, len(names))
    ranked = sorted(sizes, key=lambda column: sizes[column][0])[:20]
    listed = ", ".join(f"{column!r} ({sizes[column][1]:,} values)" for column in ranked)
    return f"Its columns are {listed}." if listed else "It has no columns: give them with --cells."


def _cell_counts(
    columns: Readers, is_kept: np.ndarray, group: np.ndarray, options: ReferenceOptions, name: str
) -> np.ndarray | None:
    """How many cells each row sums, or None if the rows are cells."""
    key = options.cell_count_key or next(filter(_CELL_COUNT.fullmatch, columns), None)
    if key is None:
        return None
    is_a_guess = options.cell_count_key is None
    named = options.model_copy(update={"cell_count_key": key})
    codes, texts = _column(columns, "cell_count_key", named, name)
    codes = codes[is_kept]
    if is_a_guess:
        if not any(map(numbers.is_number, texts)):
            return None
        groups = len(np.unique(group))
        if groups < len(group) and len(np.unique(group * (len(texts) + 1) + codes + 1)) == groups:
            logger.info(f"{name}: {key!r} is the same throughout each group, so the rows are cells")
            return None
    mark = options.decimal_mark or numbers.decimal_mark(texts, name, ",")
    counts = np.array([*(numbers.parse(text, mark) for text in texts), None], np.float64)[codes]
    for row in np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))[:1]:
        raise InputError(
            f"The column {key!r} of {name} has {[*texts, ''][codes[row]]!r} in row "
            f"{np.flatnonzero(is_kept)[row] + 1:,}, which is not a number of cells. Correct it."
        )
    logger.info(f"{name} holds pseudobulk rows, whose cells {key!r} counts")
    return counts
