"""The common case of a large table: rows of plain labels and plain decimal numbers."""

from collections.abc import Sequence

import numpy as np

from detrem_dask.numerics.jit import kernel

# Up to here, the digits and the power of ten are exact floats, so their quotient is the nearest.
_MOST_DIGITS = 15
_POWERS = 10.0 ** np.arange(_MOST_DIGITS + 1)
_NEWLINE, _QUOTE, _ZERO = b'\n"0'


def scan_rows(
    data: bytes, delimiter: str, mark: str, width: int, texts: Sequence[int], values: Sequence[int]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Where the texts are (column, row, 2), and the numbers (row, column); None if not so plain."""
    text_of, value_of = np.full(width, -1, np.int32), np.full(width, -1, np.int32)
    text_of[list(texts)], value_of[list(values)] = range(len(texts)), range(len(values))
    codes = np.frombuffer(data, np.uint8)
    rows = np.count_nonzero(codes == _NEWLINE)
    if not data.endswith(b"\n") or (np.minimum(text_of, value_of) >= 0).any():
        return None
    spans, numbers = np.empty((len(texts), rows, 2), np.int64), np.empty((rows, len(values)))
    is_plain = _scan(codes, ord(delimiter), ord(mark), text_of, value_of, spans, numbers)
    return (spans, numbers) if is_plain else None


@kernel
def _scan(
    data: np.ndarray,
    delimiter: int,
    mark: int,
    text_of: np.ndarray,
    value_of: np.ndarray,
    spans: np.ndarray,
    numbers: np.ndarray,
) -> bool:
    """Every loop stops at a newline, and the data end with one, so none runs past them."""
    at, one, last = np.uint64(0), np.uint64(1), len(text_of) - 1
    for row in range(len(numbers)):
        for column in range(last + 1):
            start = at
            if value_of[column] >= 0:
                digits = 0
                while np.uint8(data[at] - _ZERO) < 10:
                    digits = 10 * digits + (data[at] - _ZERO)
                    at += one
                count, number = np.int64(at - start), np.float64(digits)
                if data[at] == mark != delimiter:
                    at += one
                    whole = count
                    while np.uint8(data[at] - _ZERO) < 10:
                        digits = 10 * digits + (data[at] - _ZERO)
                        at += one
                        count += 1
                    number = digits / _POWERS[min(int(count - whole), _MOST_DIGITS)]
                if not 0 < count <= _MOST_DIGITS:
                    return False
                numbers[row, value_of[column]] = number
            else:
                is_quoted = data[at] == _QUOTE
                if is_quoted:
                    start = at = at + one
                while data[at] != (_QUOTE if is_quoted else delimiter) and data[at] != _NEWLINE:
                    at += one
                if text_of[column] >= 0:
                    spans[text_of[column], row, 0], spans[text_of[column], row, 1] = start, at
                if is_quoted:
                    if data[at] != _QUOTE:
                        return False
                    at += one
            if data[at] != (_NEWLINE if column == last else delimiter):
                return False
            at += one
    return True
