"""Text tables for users, with exact numbers and labels that stay text in a spreadsheet."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from detrem_dask.labels import guard_formula


def tsv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Floats keep every digit, and NaN is written as NA."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(
        [
            guard_formula(value) if isinstance(value, str) else value if value == value else "NA"
            for value in row
        ]
        for row in itertools.chain([header], rows)
    )
    return text.getvalue().encode()


def matrix_tsv(
    corner: str, rows: Sequence[str], columns: Sequence[str], values: np.ndarray
) -> bytes:
    lines = ([label, *line] for label, line in zip(rows, values.tolist(), strict=True))
    return tsv([corner, *columns], lines)
