"""The one table reader: named columns of labels and numbers, whatever the form of the file."""

import logging
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers
from detrem_dask.io.tables.layout import COMMENT_MARKS, find_layout
from detrem_dask.io.tables.words import ANY_LABEL, WELL_KNOWN_GENE
from detrem_dask.labels import unguard_formula

logger = logging.getLogger(__name__)

Cell = str | float  # A float where the file itself holds a number
Row = tuple[int, list[Cell]]  # With its line in the file

HEAD_ROWS = 60
_BLOCK_ROWS = 4000
_MOST_LABEL_ROWS = 10


@dataclass(frozen=True)
class Block:
    """Some rows of a table."""

    texts: list[list[str]]  # By column
    values: np.ndarray  # (row, column), with NaN where a value is missing


@dataclass(frozen=True)
class Columns:
    """What to read. The first of `texts` names the rows in messages."""

    texts: Sequence[int]
    values: Sequence[int] = ()
    percent: bool = False  # Whether a value may end in %


class Table(ABC):
    """A subclass supplies the raw rows, and may read blocks of them in a quicker way."""

    delimiter = ""
    place = "row"

    def __init__(self, name: str, options: TableOptions) -> None:
        self.name, self.options = name, options
        self.header: list[str] = []
        self.has_header = True
        self.head: list[list[str]] = []  # The first rows of data
        self.stated_shape: tuple[int, int] | None = None
        self.first_line = 0
        self.mark = options.decimal_mark

    @abstractmethod
    def raw_rows(self) -> Iterator[Row]:
        """Every row from `first_line` on, with its text stripped of spaces."""

    def lay_out(self, top: list[Row], headed: bool) -> int:
        """Find the header among the top rows, and return the usual number of fields."""
        rows: list[Any] = [c if self.delimiter else list(map(as_text, c)) for _, c in top]
        if not rows:
            raise InputError(f"{self.name} is empty.")
        layout = find_layout(rows, headed)
        self.has_header, self.stated_shape = layout.header is not None, layout.stated_shape
        self.header = list(map(unguard_formula, layout.header or []))
        self.header += [""] * (layout.width - len(self.header))
        self.first_line = top[min(layout.body, len(top)) - 1][0] + 1 if layout.body else 0
        above = rows[: layout.body - self.has_header] if not layout.stated_shape else []
        if titles := [" ".join(row).strip()[:40] for row in above if _is_a_title(row)]:
            logger.info(f"{self.name}: skipped {some(titles, 3)}, above the table")
        self.head = [
            (row + [""] * len(self.header))[: len(self.header)]
            for row in rows[layout.body :]
            if _holds_data(row)
        ]
        return layout.width

    def describe(self, column: int) -> str:
        return f"the column {name!r}" if (name := self.header[column]) else f"column {column + 1}"

    def filled_columns(self) -> list[int]:
        """All but those with neither a name nor values, which spreadsheets leave behind."""
        return [
            column
            for column, name in enumerate(self.header)
            if name or any(row[column] for row in self.head)
        ]

    def text_columns(self, among: Iterable[int]) -> list[int]:
        """The columns of text. A column of numbers with some text in it is not one."""
        texts, blank = [], []
        for column in among:
            if len(self.head) < 10 or not numbers.is_number(self.head[0][column]):
                cells = [row[column] for row in self.head if not numbers.is_missing(row[column])]
                if not cells:
                    blank.append(column)
                elif _is_mostly_text(cells):
                    texts.append(column)
        if blank:
            for column, cells in zip(blank, self.read_texts(blank), strict=True):
                if _is_mostly_text([cell for cell in cells if not numbers.is_missing(cell)]):
                    texts.append(column)
        return sorted(texts)

    def take_label_rows(self, values: Sequence[int]) -> dict[str, list[str]]:
        """Further rows of the header, which describe the columns of `values` in words."""
        top = self.head[: min(_MOST_LABEL_ROWS, len(self.head) // 2)]
        top = list(takewhile(lambda row: not any(map(WELL_KNOWN_GENE.fullmatch, row[:2])), top))
        are_words = [all(numbers.is_text(row[column]) for column in values) for row in top]
        if len(values) < 2 or not self.first_line or not any(are_words):
            return {}
        count = len(top) - are_words[::-1].index(True)
        rows = {row[0]: list(map(as_label, row)) for row in top[:count]}
        # Below several rows of headings, pandas gives the genes' heading a row of its own.
        count += not any(self.head[count][1:]) and bool(ANY_LABEL.fullmatch(self.head[count][0]))
        self.first_line = list(islice(self.rows(), count))[-1][0] + 1
        self.head = self.head[count:]
        logger.info(f"{self.name}: the rows {some(rows)} describe the columns, and are not genes")
        return rows

    def require_rows(self) -> None:
        if not self.head:
            raise InputError(f"{self.name} has no rows of data below its header.")

    def names(self, columns: Sequence[int]) -> list[str]:
        """The headings of columns that must have one."""
        if not self.has_header:
            raise InputError(
                f"{self.name} has no header: its first row, {some(self.head[0], 3)}, looks like "
                "data. Add a header, or if that is one, make its first cell 'id'."
            )
        for column in columns:
            if not self.header[column]:
                raise InputError(
                    f"Column {column + 1} of {self.name} has values but no name. Name it in the "
                    "header, or remove it."
                )
        return [self.header[column] for column in columns]

    def rows(self, raw: Iterable[Row] | None = None, ragged: bool = False) -> Iterator[Row]:
        """The rows of data, each as wide as the header."""
        width, filled = len(self.header), self.filled_columns()
        needed = max(filled, default=0) + 1
        for line, cells in self.raw_rows() if raw is None else raw:
            if not _holds_data(cells):
                continue
            is_long = any(cell != "" for cell in cells[needed:])
            if not ragged and (is_long or len(cells) < needed):
                raise InputError(
                    f"{self.name}, {self.place} {line} ({as_text(cells[0])[:40]!r}) has "
                    f"{len(cells):,} fields, and the table has {needed:,} columns. Mend the row, "
                    "or copy the file again if it was cut short."
                )
            yield line, cells if len(cells) == width else [*cells, *[""] * width][:width]

    def blocks(self, columns: Columns) -> Iterator[Block]:
        rows = self.rows()
        while some_rows := list(islice(rows, _BLOCK_ROWS)):
            yield self.parse_rows(some_rows, columns)

    def read(self, columns: Columns) -> Block:
        blocks = list(self.blocks(columns)) or [self.parse_rows([], columns)]
        texts = [
            [cell for block in blocks for cell in block.texts[column]]
            for column in range(len(columns.texts))
        ]
        return Block(texts, np.concatenate([block.values for block in blocks]))

    def read_texts(self, columns: Sequence[int]) -> list[list[str]]:
        return self.read(Columns(columns)).texts

    def parse_rows(self, rows: list[Row], columns: Columns) -> Block:
        """Read cell by cell, naming any that is not a number."""
        texts = [[as_label(cells[column]) for _, cells in rows] for column in columns.texts]
        values = np.empty((len(rows), len(columns.values)))
        for index, (line, cells) in enumerate(rows):
            parsed = [self._number(cells[column], columns) for column in columns.values]
            if None in parsed:
                column = columns.values[parsed.index(None)]
                raise InputError(
                    f"{self.name}, {self.place} {line}: the value for {texts[0][index]!r} in "
                    f"column {self.header[column] or column + 1!r} is "
                    f"{as_text(cells[column])[:40]!r}, which is not a number"
                    f"{' with a decimal comma' if self.mark == ',' else ''}. Correct it."
                )
            values[index] = parsed
        return Block(texts, values)

    def settle_mark(self, columns: Columns) -> str:
        if self.mark is None:
            cells = (cells[column] for _, cells in self.rows() for column in columns.values)
            written = (as_text(c) for c in cells if isinstance(c, str) or c.is_integer())
            self.mark = numbers.decimal_mark(written, self.name, self.delimiter)
            if self.mark == ",":
                logger.info(f"{self.name} has decimal commas")
        return self.mark

    def _number(self, cell: Cell, columns: Columns) -> float | None:
        if not isinstance(cell, str):
            return cell
        if cell.isascii() and cell.isdigit():
            return float(cell)
        mark = self.settle_mark(columns) if "." in cell or "," in cell else "."
        return numbers.parse(numbers.without_percent(cell) if columns.percent else cell, mark)


def as_cell(value: Any) -> Cell:
    """Floats stay floats, and all else is text. Whole numbers too, since a long ID would round."""
    if isinstance(value, float | np.floating):
        return float(value) if value == value else ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    return "" if is_missing else str(value).strip()


def texts_of(values: Any) -> list[str]:
    """An array of labels of any type, as text."""
    return [
        value.decode(errors="replace").strip()
        if type(value) is bytes
        else value.strip()
        if type(value) is str
        else as_text(as_cell(value))
        for value in values.tolist()
    ]


def as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return str(int(cell)) if cell.is_integer() else "" if cell != cell else repr(cell)


def as_label(cell: Cell) -> str:
    text = as_text(cell).strip()
    return unguard_formula(text) if text.startswith("'") else text


def require_unique(labels: Sequence[str], what: str, name: str) -> None:
    """Refuse labels that are repeated or empty."""
    distinct = set(labels)
    if "" in distinct:
        raise InputError(f"{what.capitalize()} {labels.index('') + 1:,} of {name} has no name.")
    if len(distinct) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise InputError(
            f"{name} has the {what} {some(repeated)} more than once. Rename or remove the repeats."
        )


def require_spelt_alike(labels: Iterable[str], where: str) -> None:
    """A slip of the keyboard would otherwise make a type, a donor or a batch of its own."""
    spellings: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if spellings.setdefault(plain, label) != label:
            raise InputError(
                f"{where} has both {spellings[plain]!r} and {label!r}. Spell them alike, or more "
                "differently if they are not the same."
            )


def _holds_data(cells: Sequence[Cell]) -> bool:
    """Whether a row is neither blank nor a comment."""
    if any(cell != "" for cell in cells[1:]):
        return True
    return bool(cells) and cells[0] != "" and not str(cells[0]).startswith(COMMENT_MARKS)


def _is_a_title(row: list[str]) -> bool:
    return not row[0].startswith(COMMENT_MARKS)


def _is_mostly_text(cells: list[str]) -> bool:
    """Numbers with a unit are not: they are refused, rather than left out."""
    texts = sum(numbers.is_text(cell) and not numbers.has_a_unit(cell) for cell in cells)
    return 4 * texts > 3 * len(cells)
