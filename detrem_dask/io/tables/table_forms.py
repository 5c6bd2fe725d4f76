"""Workbooks, Parquet files and Python objects as tables, and the choice between the forms."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.formats.containers import open_container
from detrem_dask.io.opening import decoding, first_bytes, name_of
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables.table import (
    HEAD_ROWS,
    Block,
    Columns,
    Row,
    Table,
    as_cell,
    as_label,
    as_text,
)
from detrem_dask.io.tables.words import ANY_LABEL

_BLOCK_VALUES = 1 << 22
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


def open_table(source: Any, options: TableOptions, headed: bool = False) -> Table:
    """With `headed`, the first row below any titles is the header, whatever it looks like."""
    with ExitStack() as stack:
        held = open_container(source, stack)
        held = held.read_table(options.sheet) if hasattr(type(held), "read_table") else held
        frame = None if isinstance(held, str | Path) else _as_frame(held, name_of(source))
    if frame is not None:
        return of_frame(frame, name_of(source), options)
    path = Path(source)
    start = first_bytes(path)
    if start.startswith((_ZIP, _OLD_EXCEL)):
        from detrem_dask.io.tables.workbook import Workbook

        return Workbook(path, options, headed)
    if start.startswith(_PARQUET):
        return _FrameTable(str(path), options, lambda: _parquet_frames(path))
    from detrem_dask.io.tables.text_table import DelimitedText

    return DelimitedText(path, options, headed)


def of_frame(frame: Any, name: str, options: TableOptions) -> Table:
    step = max(HEAD_ROWS, _BLOCK_VALUES // max(frame.shape[1], 1))
    parts = [frame.iloc[start : start + step] for start in range(0, len(frame) or 1, step)]
    return _FrameTable(name, options, lambda: iter(parts))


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

    with decoding(str(path)), pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
        rows = max(HEAD_ROWS, _BLOCK_VALUES // max(file.metadata.num_columns, 1))
        for batch in file.iter_batches(rows):
            yield batch.to_pandas()


def _as_frame(source: Any, name: str) -> Any:
    import pandas as pd

    if hasattr(source, "obs_names"):
        return source.obs
    if hasattr(source, "require_group") and "obs" in source:
        from detrem_dask.io.formats.anndata_forms import obs_frame

        with decoding(name):
            return obs_frame(source["obs"])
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
