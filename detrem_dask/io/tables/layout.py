"""How a table is laid out, judged from its first rows: the delimiter, titles and the header."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from detrem_dask.io.tables.numbers import is_number, is_text
from detrem_dask.io.tables.words import ANY_LABEL, SUMMARY_ROW

COMMENT_MARKS = ("#", "!")
_QUOTED = re.compile(r'"[^"]*"')
_GCT_VERSIONS = ("#1.2", "#1.3")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    body: int  # Which of the rows is the first with data
    width: int  # Fields in a row, empty ones at its end too
    stated_shape: tuple[int, int] | None = None  # A GCT file's genes and samples


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that splits the most lines alike. A single column gets the tab."""
    lines = [line for line in lines if not line.lstrip('" ').startswith(COMMENT_MARKS)] or lines
    lines = _QUOTED.sub("q", "\n".join(lines)).split("\n")

    def agreement(counts: list[int]) -> int:
        usual = _usual(count for count in counts if count)
        if not usual or (not counts[-1] and 2 * counts.count(usual) <= len(counts)):
            return 0
        first = counts.index(usual)
        return counts.count(usual) + (usual > 1 and first > 0 and counts[first - 1] == usual - 1)

    scores = {mark: agreement([line.count(mark) for line in lines]) for mark in "\t;,"}
    best = max(scores, key=scores.__getitem__)
    words = [line.split() for line in lines]
    if not (spaced := agreement([max(len(line) - 1, 0) for line in words])):
        return best
    if not scores[best] or (best != "\t" and 2 * scores[best] <= min(spaced, len(lines) - 1)):
        return " "
    # Commas may be the decimal marks of a table with spaces.
    with_commas = (word for line in words[len(words) // 2 :] for word in line if "," in word)
    return " " if best == "," and all(map(is_number, with_commas)) else best


def gct_annotation_rows(rows: list[list[str]]) -> int:
    """How many rows about the samples a GCT file has between its header and its genes."""
    sizes = [int(cell) for cell in rows[1] if cell.isascii() and cell.isdigit()]
    return sizes[3] if rows[0][0] in _GCT_VERSIONS and len(sizes) == 4 else 0


def find_layout(rows: list[list[str]], headed: bool) -> Layout:
    """`rows` are not blank. Unless `headed`, a first row that looks like data is data."""
    if rows[0][0] in _GCT_VERSIONS and len(rows) > 2:
        sizes = [int(cell) for cell in rows[1] if cell.isascii() and cell.isdigit()]
        if len(sizes) in (2, 4):
            about_samples = gct_annotation_rows(rows)
            return Layout(_trim(rows[2]), 3 + about_samples, len(rows[2]), (sizes[0], sizes[1]))
    lower = rows[len(rows) // 2 :]
    width = _usual(map(len, lower))
    margin = min(len(list(takewhile("".__eq__, row))) for row in lower)
    if any(any(row[:margin]) and sum(map(bool, row)) > 1 for row in rows):
        margin = 0
    shape = _Shape([row[margin:] or [""] for row in rows], width - margin)
    first = shape.first_below_titles()
    names = _trim(shape.rows[first])
    if shape.is_one_short(first):
        names = ["", *names]
    elif not names or not (headed or shape.is_header(first)):
        return Layout(None, first, width)
    return Layout([""] * margin + names, first + 1, width)


class _Shape:
    """Judges the top rows against the lower ones, which are surely data."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.rows, self.width = rows, width
        self.data = [row for row in rows[len(rows) // 2 :] if len(row) == width]
        self.used = _usual(len(_trim(row)) for row in self.data)
        last = self.data[-5:]
        self.numeric = [
            column
            for column in range(1, width)
            if is_number(last[-1][column])
            or 2 * sum(is_number(r[column]) for r in last) > len(last)
        ]

    def first_below_titles(self) -> int:
        """A row that is plainly a header, if no data come before it; else the first likely one."""
        last = len(self.rows) - 1
        for index, row in enumerate(self.rows[:last]):
            is_data = index > 0 and self._fits(self.rows[index - 1], 1) and self._fits(row, 0)
            is_data = is_data and not self._has_text(row)
            # A first gene may be called ID, and a first sample Mixture.
            if self._is_plain_header(row) and not (is_data and len(self.numeric) > 1):
                return index
            if is_data:
                break
        return next((index for index in range(last) if not self._is_title(index)), last)

    def is_header(self, index: int) -> bool:
        row = self.rows[index]
        if not row[0] or _is_heading(row[0]) or self._has_text(row):
            return True
        if self.used > 1 and not self.numeric and is_text(row[0]):  # Numbers, then their labels
            return bool(self.data) and all(is_number(below[0]) for below in self.data)
        names = _trim(row)[1:]
        return len(names) > 2 and (
            _counts_up(names) or any(re.fullmatch(r"0\d+", name) for name in names)
        )

    def is_one_short(self, index: int) -> bool:
        """Whether a header has no field above the labels, as R's `write.table` leaves it."""
        row = self.rows[index]
        body = [row for row in self.rows[index + 1 :] if len(row) == self.width]
        if not body or not row[0]:
            return False
        fills_its_row = len(row) == self.width - 1 and any(row[-1] for row in body)
        if len(_trim(row)) != self.used - 1 and not fills_its_row:
            return False
        # "gene, s1" above three columns has lost a sample's name, unless the genes come second.
        labels_come_second = 1 not in self.numeric or all(row[0].isdigit() for row in body)
        return labels_come_second or not _is_heading(row[0])

    def _is_plain_header(self, row: list[str]) -> bool:
        if len(_trim(row)) < max(self.used - 1, min(self.used, 2)):
            return False
        return _is_heading(row[0]) if row[0] else self._has_text(row) or not self.numeric

    def _fits(self, row: list[str], fewer: int) -> bool:
        return self.used - fewer <= len(_trim(row)) <= self.width and not _is_comment(row)

    def _is_title(self, index: int) -> bool:
        row, below = self.rows[index], self.rows[index + 1]
        used = len(_trim(row))
        is_above_data = self._is_data(below) and self._fits(below, self.used)
        if _is_comment(row):  # Some tools mark their header as one.
            return not (used == self.used and self._has_text(row) and is_above_data)
        if SUMMARY_ROW.fullmatch(row[0]):
            return False
        if not used or not self._fits(row, 1):
            return used < 2 or not is_above_data or len(row) < self.width - 1
        if not self.numeric:
            return used == 1 and self.used == 2 and (" " in row[0] or len(_trim(below)) == 1)
        if is_above_data:
            return False
        if used == self.used and all(row[1:used]):  # It could be the header.
            return len(below) != self.width and (len(below) > 1 or " " in below[0])
        # A label with an empty value is data, unless titles are padded to look just like it.
        return not len(row) < len(below) == self.width or self._has_text(below)

    def _has_text(self, row: list[str]) -> bool:
        return any(is_text(row[column]) for column in self.numeric if column < len(row))

    def _is_data(self, row: list[str]) -> bool:
        """Whether a row has numbers where the data do, with room for a damaged one."""
        cells = [row[column] for column in self.numeric if column < len(row) and row[column]]
        texts = sum(map(is_text, cells))
        return bool(cells) and 2 * texts <= len(cells) and (texts < 2 or len(row) >= self.width)


def _is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].startswith(COMMENT_MARKS)


def _is_heading(cell: str) -> bool:
    return ANY_LABEL.fullmatch(cell) is not None


def _counts_up(cells: list[str]) -> bool:
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _trim(row: list[str]) -> list[str]:
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return row[:end]


def _usual(values: Iterable[int]) -> int:
    """The most common value, and the larger of equally common ones."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)
