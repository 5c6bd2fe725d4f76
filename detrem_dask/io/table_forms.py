"""Workbooks, Parquet files and Python objects as tables, and the choice between the forms."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.opening import decoding, first_bytes, name_of, open_container
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import HEAD_ROWS, Block, Columns, Row, Table, as_cell, as_label, as_text
from detrem_dask.io.words import ANY_LABEL

logger = logging.getLogger(__name__)

_BLOCK_VALUES = 1 << 22
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


def open_table(source: Any, options: TableOptions, headed: bool = False) -> Table:
    """With `headed`, the first row below any titles is the header, whatever it looks like."""
    with ExitStack() as stack:
        held = open_container(source, stack)
        frame = None if isinstance(held, str | Path) else _as_frame(held, name_of(source))
    if frame is not None:
        step = max(HEAD_ROWS, _BLOCK_VALUES // max(frame.shape[1], 1))
        parts = [frame.iloc[start : start + step] for start in range(0, len(frame) or 1, step)]
        return _FrameTable(name_of(source), options, lambda: iter(parts))
    path = Path(source)
    start = first_bytes(path)
    if start.startswith((_ZIP, _OLD_EXCEL)):
        return _Workbook(path, options, headed)
    if start.startswith(_PARQUET):
        return _FrameTable(str(path), options, lambda: _parquet_frames(path))
    from detrem_dask.io.text_table import DelimitedText

    return DelimitedText(path, options, headed)


class _Workbook(Table):
    def __init__(self, path: Path, options: TableOptions, headed: bool) -> None:
        from python_calamine import CalamineWorkbook

        super().__init__(str(path), options)
        with decoding(self.name), path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            self._sheet = self._choose_sheet(book, options.sheet)
        filled = (row for row in self.raw_rows() if any(cell != "" for cell in row[1]))
        self.lay_out(list(islice(filled, HEAD_ROWS)), headed)

    def raw_rows(self) -> Iterator[Row]:
        for line, values in enumerate(self._sheet, 1):
            if line >= self.first_line:
                yield line, list(map(as_cell, values))

    def _choose_sheet(self, book: Any, wanted: str | None) -> list[list[Any]]:
        names = book.sheet_names
        if wanted in names:
            names = [wanted]
        elif wanted is not None and len(names) > 1:
            raise InputError(f"{self.name} has no sheet {wanted!r}. It has {some(names, 20)}.")
        for name in names:
            if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height:
                if len(names) > 1:
                    logger.warning(
                        f"{self.name} has the sheets {some(names)}. Reading {name!r}; --sheet "
                        "chooses another."
                    )
                return sheet.to_python(skip_empty_area=False)
        return []


class _FrameTable(Table):
    """A table that comes as one pandas frame after another."""

    def __init__(
        self, name: str, options: TableOptions, frames: Callable[[], Iterator[Any]]
    ) -> None:
        super().__init__(name, options)
        self._source = frames
        first = next(frames(), None)
        if first is None or not first.shape[1]:
            raise InputError(f"{name} is empty.")
        self._uses_index = not _is_numbered(first) or not _has_labels(first)
        top = self._flat(first.iloc[:HEAD_ROWS])
        self.header = [as_label(as_cell(name)) for name in top.columns]
        self.head = [list(map(as_text, cells)) for _, cells in _frame_rows(top, 1)]

    def raw_rows(self) -> Iterator[Row]:
        for line, frame in self._frames():
            yield from _frame_rows(frame, line)

    def blocks(self, columns: Columns) -> Iterator[Block]:
        for line, frame in self._frames():
            values = frame.iloc[:, list(columns.values)]
            if all(dtype.kind in "iuf" for dtype in values.dtypes):
                texts = [[as_label(as_cell(v)) for v in frame.iloc[:, c]] for c in columns.texts]
                yield Block(texts, values.to_numpy(np.float64, na_value=np.nan))
            else:
                yield self.parse_rows(list(self.rows(_frame_rows(frame, line))), columns)

    def _frames(self) -> Iterator[tuple[int, Any]]:
        line = 1
        for frame in self._source():
            yield line, self._flat(frame)
            line += len(frame)

    def _flat(self, frame: Any) -> Any:
        if not self._uses_index:
            return frame
        flat = frame.copy(deep=False)
        for level, name in reversed(list(enumerate(frame.index.names))):
            flat.insert(0, name or "", frame.index.get_level_values(level), allow_duplicates=True)
        return flat


def _is_numbered(frame: Any) -> bool:
    return type(frame.index).__name__ == "RangeIndex" and frame.index.name is None


def _has_labels(frame: Any) -> bool:
    is_text = frame.dtypes.iloc[0].kind not in "iuf"
    return is_text or ANY_LABEL.fullmatch(str(frame.columns[0])) is not None


def _frame_rows(frame: Any, first: int) -> Iterator[Row]:
    for line, values in enumerate(frame.to_numpy(object), first):
        yield line, list(map(as_cell, values))


def _parquet_frames(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    with decoding(str(path)), pyarrow.parquet.ParquetFile(path) as file:
        rows = max(HEAD_ROWS, _BLOCK_VALUES // max(file.metadata.num_columns, 1))
        for batch in file.iter_batches(rows):
            yield batch.to_pandas()


def _as_frame(source: Any, name: str) -> Any:
    import pandas as pd

    if hasattr(source, "obs_names"):
        return source.obs
    if hasattr(source, "require_group") and "obs" in source:
        from anndata.io import read_elem

        with decoding(name):
            return read_elem(source["obs"])
    if getattr(source, "ndim", 0) > 2:
        raise InputError(f"{name} has {source.ndim} dimensions. Select two of them.")
    frame = source.to_pandas() if hasattr(source, "to_pandas") else source
    if hasattr(frame, "npartitions") and hasattr(frame, "index"):  # A Dask frame
        frame = frame.compute()
    if isinstance(frame, Mapping):
        frame = pd.Series(frame, dtype=object)
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a path or a labelled table, and got {name}.")
    if frame.columns.nlevels > 1:
        raise InputError(f"{name} has several levels of column names. Keep one.")
    return frame
