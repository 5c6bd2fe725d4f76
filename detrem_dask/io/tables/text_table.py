"""Delimited text, streamed."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from detrem_dask.errors import InputError
from detrem_dask.io.ahead import map_ahead
from detrem_dask.io.opening import text_chunks
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables.layout import COMMENT_MARKS, find_delimiter, gct_annotation_rows
from detrem_dask.io.tables.table import HEAD_ROWS, Block, Columns, Row, Table, as_label

_CHUNK_BYTES = 2 << 20
_LARGEST_CHUNK_BYTES = 16 << 20
_HEAD_BYTES = 1 << 16
_MOST_COMMENTS = 10_000
# Our scanner is four times as quick as Arrow, which pays for loading it, or for loading numba too.
_SCANNED_BYTES, _BYTES_TO_LOAD_NUMBA = 2 << 20, 100 << 20


class DelimitedText(Table):
    place = "line"

    def __init__(self, path: Path, options: TableOptions, headed: bool) -> None:
        super().__init__(str(path), options)
        self._path = path
        lines = self._top_lines()
        self.delimiter = find_delimiter([line for line in lines if line.strip()] or [""])
        top = [row for row in self._split(1, lines, is_whole=False) if any(row[1])]
        self._width = self.lay_out(top, headed)

    def raw_rows(self) -> Iterator[Row]:
        for line, text in self._chunks():
            yield from self._split(line, text.split("\n"))

    def blocks(self, columns: Columns) -> Iterator[Block]:
        chunks, parse = self._chunks(), partial(self._parse, columns)
        yield from map(parse, islice(chunks, 1))  # Some callers want only the first.
        yield from map_ahead(parse, chunks, threads=2)

    def _top_lines(self) -> list[str]:
        lines: list[str] = []
        count, size, wanted = 0, 0, HEAD_ROWS
        for _, text in text_chunks(self._path, _HEAD_BYTES):
            for line in text[:-1].split("\n"):
                lines.append(line)
                is_data = line.strip(" \t,;") and not line.startswith(COMMENT_MARKS)
                if is_data or len(lines) > _MOST_COMMENTS:
                    count, size = count + 1, size + len(line)
                if len(lines) == 2:
                    wanted += gct_annotation_rows([re.split(r"[\s,;]+", top) for top in lines])
                if count >= wanted or (count >= wanted - HEAD_ROWS + 16 and size > _CHUNK_BYTES):
                    return lines
        return lines

    def _chunks(self) -> Iterator[tuple[int, str]]:
        # Arrow pays for each column of each chunk, so a wide table takes larger ones.
        size = min(max(_CHUNK_BYTES, 2048 * self._width), _LARGEST_CHUNK_BYTES)
        for line, text in text_chunks(self._path, size):
            above = max(self.first_line - line, 0)
            yield line + above, text.split("\n", above)[-1]

    def _split(self, first: int, lines: list[str], is_whole: bool = True) -> Iterator[Row]:
        stripped = (_without_open_comment(line).strip(" ") + "\n" for line in lines)
        reader = csv.reader(chain(stripped, [""]), delimiter=self.delimiter, skipinitialspace=True)
        start = first
        try:
            for cells in reader:
                if is_whole and cells and reader.line_num > len(lines):
                    raise csv.Error("a quote is never closed")
                yield first + reader.line_num - 1, list(map(str.strip, cells))
                start = first + reader.line_num
        except csv.Error as error:
            raise InputError(f"{self.name}, line {start}: {error}. Mend its quotes.") from None

    def _parse(self, columns: Columns, chunk: tuple[int, str]) -> Block:
        line, text = chunk
        mark = self.mark or "."
        block = self._parse_regular(text, columns, mark)
        is_whole = block is not None and (
            mark not in text or (block.values == np.rint(block.values)).all()
        )
        if block is not None and not is_whole and self.settle_mark(columns) != mark:
            block = None
        return block or self.parse_rows(
            list(self.rows(self._split(line, text.split("\n")))), columns
        )

    def _parse_regular(self, text: str, columns: Columns, mark: str) -> Block | None:
        """Read a chunk at once, or give None if any row needs a closer look."""
        unused = sorted(set(range(self._width)) - set(self.filled_columns()))
        if self._width != len(self.header) or ('"' in text and text.count('"') % 2):
            return None
        texts = list(dict.fromkeys([*columns.texts, *unused]))
        found = self._scan(text, texts, columns.values, mark) if self._is_worth_scanning else None
        if (found := found or self._with_arrow(text, texts, columns.values, mark)) is None:
            return None
        cells = {c: list(map(as_label, own)) for c, own in zip(texts, found.texts, strict=True)}
        labels = [cells[column] for column in columns.texts]
        if any(any(cells[column]) for column in unused if column not in columns.texts):
            return None
        if '"' in text and any('"' in cell for column in labels for cell in column):
            return None
        # Without numbers to parse, blank rows and comments get past Arrow.
        if not columns.values and not all(
            cell and cell[0] not in COMMENT_MARKS for cell in labels[0]
        ):
            return None
        return Block(labels, found.values)

    @cached_property
    def _is_worth_scanning(self) -> bool:
        size = self._path.stat().st_size
        return size > (_SCANNED_BYTES if "numba" in sys.modules else _BYTES_TO_LOAD_NUMBA)

    def _scan(self, text: str, texts: list[int], values: Sequence[int], mark: str) -> Block | None:
        from detrem_dask.io.tables.scanning_math import scan_rows

        if not text.isascii() or self.delimiter == " ":
            return None
        found = scan_rows(text.encode(), self.delimiter, mark, self._width, texts, values)
        if found is None:
            return None
        spans, numbers = found
        return Block([[text[a:b] for a, b in column] for column in spans.tolist()], numbers)

    def _with_arrow(
        self, text: str, texts: list[int], values: Sequence[int], mark: str
    ) -> Block | None:
        import pyarrow as pa

        types = {str(c): pa.string() for c in texts} | {str(c): pa.float64() for c in values}
        try:
            table = read_arrow(text, self.delimiter, self._width, types, mark)
        except pa.ArrowInvalid:
            return None
        numbers = arrow_values(table.select(list(map(str, values))))
        return Block([table[str(column)].to_pylist() for column in texts], numbers)


def _without_open_comment(line: str) -> str:
    """A lone quote in a comment opens no field."""
    return line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line


def read_arrow(
    text: str, delimiter: str, width: int, types: dict[str, Any], mark: str = "."
) -> Any:
    """Parse the columns in `types`, which are named by their numbers."""
    import pyarrow.csv

    data = text.encode()
    return pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(width))), block_size=len(data) + 1, use_threads=False
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[], decimal_point=mark
        ),
    )


def arrow_values(table: Any) -> np.ndarray:
    """Float columns as one array. Arrow's own `to_numpy` would import pandas, which is slow."""
    if not table.num_rows or not table.num_columns:
        return np.empty(table.shape)
    return table.combine_chunks().to_batches()[0].to_tensor(row_major=False).to_numpy()
