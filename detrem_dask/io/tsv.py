"""Text tables for users, with exact numbers and labels that stay text in a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.labels import guard_formula

if TYPE_CHECKING:
    import pandas as pd

_ROWS = 1 << 16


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


def frame_tsv(frame: "pd.DataFrame") -> bytes:
    """As `tsv`, for long tables. Columns of text must be categorical."""
    import pyarrow as pa
    from pyarrow import csv

    labels = {
        name: list(map(guard_formula, own.cat.categories))
        for name, own in frame.select_dtypes("category").items()
    }
    needs_quotes = any(re.search('[\t\r\n"]', "".join(own)) for own in labels.values())
    options = csv.WriteOptions(
        include_header=False, delimiter="\t", quoting_style="needed" if needs_quotes else "none"
    )
    texts = {name: pa.array(own, pa.string()) for name, own in labels.items()}
    content = io.BytesIO()
    content.write(tsv(list(frame.columns), []))
    for start in range(0, len(frame), _ROWS):
        columns = [
            texts[name].take(own.cat.codes.to_numpy())
            if name in texts
            else pa.array(own).cast(pa.string()).fill_null("NA")
            for name, own in frame.iloc[start : start + _ROWS].items()
        ]
        csv.write_csv(pa.table(columns, list(frame.columns)), content, options)
    return content.getvalue()
