"""A sheet of a workbook as a table."""

import datetime
import io
import logging
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from detrem_dask.errors import InputError, some
from detrem_dask.io.opening import decoding
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import words
from detrem_dask.io.tables.table import HEAD_ROWS, Row, Table, as_cell

logger = logging.getLogger(__name__)

_DATES = (datetime.date, datetime.time, datetime.timedelta)
_LIVING_DAYS = 7000, 55_000  # A spreadsheet's count of days, for the years 1919 to 2050


class Workbook(Table):
    def __init__(self, path: Path, options: TableOptions, headed: bool) -> None:
        super().__init__(str(path), options)
        with decoding(self.name), path.open("rb") as file:
            sheet, self._cells = self._choose_sheet(CalamineWorkbook.from_filelike(file))
            types = {kind for row in self._cells for kind in set(map(type, row))}
            if any(issubclass(kind, _DATES) for kind in types) and zipfile.is_zipfile(path):
                self._restore_numbers(_cells_of(_without_styles(path), sheet))
        filled = (row for row in self.raw_rows() if any(cell != "" for cell in row[1]))
        self.lay_out(list(islice(filled, HEAD_ROWS)), headed)

    def raw_rows(self) -> Iterator[Row]:
        for line, values in enumerate(self._cells, 1):
            if line >= self.first_line:
                yield line, list(map(as_cell, values))

    def _choose_sheet(self, book: Any) -> tuple[str, list[list[Any]]]:
        wanted, every = self.options.sheet, book.sheet_names
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None and (found := words.find_name(wanted, every)):
            names = [found]
        elif wanted is not None and len(names) > 1:
            raise InputError(f"{self.name} has no sheet {wanted!r}. It has {some(every, 20)}.")
        for name in names:
            if cells := _cells_of(book, name):
                if len(names) > 1:
                    logger.warning(
                        f"{self.name} has the sheets {some(names)}. Reading {name!r}; --sheet "
                        "chooses another."
                    )
                return name, cells
        return "", []

    def _restore_numbers(self, stored: list[list[Any]]) -> None:
        """A count in a cell with a date format is a count. A date that someone typed is not."""
        restored = []
        for column, cells in enumerate(zip(*self._cells, strict=True)):
            dated = [line for line, cell in enumerate(cells) if isinstance(cell, _DATES)]
            numbers = sum(type(cell) in (int, float) for cell in cells)
            days = {line: stored[line][column] for line in dated}
            days = {line: day for line, day in days.items() if isinstance(day, float)}
            early, late = _LIVING_DAYS
            counts = numbers + sum(not early < day < late for day in days.values())
            if 2 * counts < sum(cell != "" for cell in cells):
                continue  # Labels, or real dates
            for line, day in days.items():
                # A spreadsheet may take 1.5 for the first of May, which is a huge number of days.
                beside = [cell for cell in self._cells[line] if type(cell) in (int, float)]
                if not early < day < late or day < 3 * max(beside, default=0):
                    restored.append((line, column, day))
        for line, column, day in restored:
            self._cells[line][column] = day
        if restored:
            line, column, day = restored[0]
            logger.warning(
                f"{self.name}: {len(restored):,} cells among numbers are shown as dates, and are "
                f"read as the numbers that they store, such as {day:g} in row {line + 1}, column "
                f"{column + 1}."
            )


def _cells_of(book: Any, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False) if sheet.height else []


def _without_styles(path: Path) -> Any:
    """calamine gives a date for any number with a date format, and has no switch for that."""
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(bare := io.BytesIO(), "w") as copy:
        for name in book.namelist():
            if name.lower() != "xl/styles.xml":
                copy.writestr(name, book.read(name))
    bare.seek(0)
    return CalamineWorkbook.from_filelike(bare)
