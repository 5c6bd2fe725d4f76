"""Numbers as people write them: either decimal mark, with or without grouped thousands."""

import math
import re
from collections.abc import Iterable

from detrem_dask.errors import InputError

_MISSING = re.compile(
    r"|na|nan|n/a|n\.a\.|<na>|null|none|nd|n\.d\.|[-.?]|#n/a|#nv|#[a-z/0]+[!?]", re.IGNORECASE
)
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_WITH_A_UNIT = re.compile(r"[€$£] ?[\d.,]+|[\d.,]+( ?[€$£]| [^\W\d_]{1,6})")
_GAPS = " \u00a0\u202f'’"
# By chance, no real table has this many three-decimal values and no others.
_MANY = 20


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _GAPS), ",": str.maketrans(",", ".", "." + _GAPS)}


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether a cell is a number or a percentage, with either decimal mark."""
    cell = without_percent(cell)
    return bool(
        _NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell) or _INFINITE.fullmatch(cell)
    )


def is_text(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def has_a_unit(cell: str) -> bool:
    return _WITH_A_UNIT.fullmatch(cell) is not None


def without_percent(cell: str) -> str:
    return cell.removesuffix("%").rstrip()


def parse(cell: str, mark: str) -> float | None:
    """The nearest float, NaN for a missing value, or None for text."""
    if _NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_TO_PLAIN[mark]))
    if _INFINITE.fullmatch(cell):
        return float(cell)
    return math.nan if is_missing(cell) else None


def decimal_mark(cells: Iterable[str], name: str, delimiter: str) -> str:
    """The mark that the first telling cell shows. A workbook's text has no `delimiter`."""
    two_ways: dict[str, str] = {}
    count, has_whole_numbers, has_long_numbers = 0, False, False
    for cell in map(without_percent, cells):
        if "." not in cell and "," not in cell:
            has_whole_numbers |= cell.isdigit() and cell != "0"
            has_long_numbers |= cell.isdigit() and len(cell) > 3
        elif _TWO_WAYS.fullmatch(cell):
            two_ways.setdefault(cell[-4], cell)
            count += 1
        elif marks := [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]:
            return marks[0]
    # Where the comma is the decimal mark, a spreadsheet writes the count 1234 as 1.234.
    may_be_counts = has_whole_numbers and not has_long_numbers
    doubts_points = may_be_counts and (delimiter in (";", "") or count >= _MANY)
    if example := two_ways.get(",") or (doubts_points and two_ways.get(".")):
        raise InputError(
            f"{name} has numbers such as {example!r}, whose mark may be a decimal mark or may "
            "group thousands. Name the decimal mark with --decimal point or --decimal comma."
        )
    return "."
