"""Which columns of an expression table hold what, and on which side its genes are."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io import words
from detrem_dask.io.table import Block, Columns, Table

logger = logging.getLogger(__name__)

# The counts of RSEM, salmon and kallisto, whose other columns describe the same sample
_TOOL_COUNTS = ("expected_count", "NumReads", "est_counts")
_STAR_COLUMNS = {"unstranded": 1, "forward": 2, "reverse": 3}
_GDC_COLUMNS = ["unstranded", "stranded_first", "stranded_second"]  # STAR's, with a header
_MEASURE = re.compile(r"(raw|read)?[\W_]*(counts?|reads|tpm|[fr]pkm|cpm|value|expression)", re.I)


@dataclass(frozen=True)
class ExpressionTable:
    table: Table
    key: int
    annotations: list[int]
    values: list[int]
    is_unnamed: bool  # One sample, which the table does not name

    @property
    def names(self) -> list[str]:
        """The headings of the values."""
        return self.table.names(self.values)

    def blocks(self) -> Iterator[Block]:
        """The texts of a block are the labels, then the annotations."""
        rows = 0
        for block in self.table.blocks(Columns([self.key, *self.annotations], self.values)):
            rows += len(block.values)
            yield block
        if self.table.stated_shape not in (None, (rows, len(self.values))):
            raise InputError(
                f"{self.table.name} has {rows:,} genes, and its second line states otherwise. "
                "Correct that line, or copy the file again if it was cut short."
            )

    def by_heading(self, texts: list[list[str]]) -> dict[str, list[str]]:
        headings = (self.table.header[c] or f"column {c + 1}" for c in self.annotations)
        return dict(zip(headings, texts, strict=True))

    def has_genes_in_columns(self) -> bool:
        if self.is_unnamed:
            return False
        rows = [row[self.key] for row in self.table.head]
        return has_genes_in_columns(rows, self.names, self.table.header[self.key])


def find_values(table: Table, strand: str = "unstranded") -> ExpressionTable:
    table.require_rows()
    header, key = table.header, table.key_column(words.GENE)
    others = [c for c in table.filled_columns() if c > key or (c < key and header[c])]
    if not table.has_header and table.head[0][0] == "N_unmapped" and len(others) == 3:
        logger.debug(f"{table.name}: reading STAR's {strand} counts")
        return ExpressionTable(table, key, [], [_STAR_COLUMNS[strand]], True)
    values = _tools_column(header, strand)
    is_tools = bool(values)
    if table.stated_shape:
        values = others[-table.stated_shape[1] :]
    elif not is_tools:
        unknown = [column for column in others if not _is_annotation(header[column])]
        texts = set(table.text_columns(unknown))
        values = _without_summaries(table, [column for column in unknown if column not in texts])
    if not values:
        raise InputError(
            f"{table.name} has no columns of numbers: its first row of data is "
            f"{some(cell[:30] for cell in table.head[0])}. Give a table of genes by samples."
        )
    rest = sorted(set(others) - set(values))
    if rest and not is_tools:
        names = some((header[c] or c + 1 for c in rest), 10)
        logger.info(f"{table.name}: the columns {names} are annotations, and not samples")
    is_unnamed = len(values) == 1 and (
        is_tools or not table.has_header or _MEASURE.fullmatch(header[values[0]]) is not None
    )
    if len(values) == 1 and (long := [c for c in rest if words.SAMPLE.fullmatch(header[c])]):
        _require_one_sample(table, long[0])
    annotations = [
        column
        for column in rest
        if not words.POSITION.fullmatch(header[column])
        and (not is_tools or words.GENE.fullmatch(header[column]))
    ]
    return ExpressionTable(table, key, annotations, values, is_unnamed)


def _without_summaries(table: Table, columns: list[int]) -> list[int]:
    """A sample may be named 'Total', so a summary must also be the others' sum or mean."""
    is_named = np.array([bool(words.ROW_SUMMARY.fullmatch(table.header[c])) for c in columns])
    if not is_named.any() or (~is_named).sum() < 2:
        return columns
    values = next(table.blocks(Columns([], columns))).values
    total = values[:, ~is_named].sum(axis=1, keepdims=True)
    is_summary = np.zeros(len(columns), bool)
    for expected in (total, total / (~is_named).sum()):
        # Loose enough for a summary that was rounded
        is_summary |= np.abs(values - expected).sum(axis=0) <= 0.005 * expected.sum()
    return np.array(columns)[~(is_named & is_summary)].tolist()


def _tools_column(header: list[str], strand: str) -> list[int]:
    """The column to read, in a tool's file of several measures of one sample."""
    wanted = set(_TOOL_COUNTS)
    if set(_GDC_COLUMNS) <= set(header):
        wanted = {_GDC_COLUMNS[_STAR_COLUMNS[strand] - 1]}
    elif wanted.isdisjoint(header) and {"TPM", "FPKM"} <= set(header):  # StringTie has no counts.
        wanted = {"TPM"}
    return [column for column, name in enumerate(header) if name in wanted]


def _require_one_sample(table: Table, column: int) -> None:
    """A long table would otherwise read as one sample whose genes repeat."""
    if len(samples := dict.fromkeys(table.read_texts([column])[0])) > 1:
        raise InputError(
            f"{table.name} has a row for each gene and sample: its column "
            f"{table.header[column]!r} holds {some(samples, 3)}. Give each sample its own column."
        )


def has_genes_in_columns(
    rows: list[str], columns: list[str], row_heading: str, column_heading: str = ""
) -> bool:
    """Whether the labels show that a matrix is transposed. If they do not, it is not."""
    if words.GENE.fullmatch(column_heading):
        return True
    in_rows, in_columns = (any(map(words.WELL_KNOWN_GENE.fullmatch, s)) for s in (rows, columns))
    if in_rows or (words.GENE.fullmatch(row_heading) and len(columns) < 1000):
        return False
    # A sample may be named after the gene that was knocked out in it.
    is_plain = in_columns and sum(map(bool, map(words.WELL_KNOWN_GENE.fullmatch, columns))) > 1
    return is_plain or words.CELL.fullmatch(row_heading) is not None


def _is_annotation(heading: str) -> bool:
    kinds = (words.POSITION, words.ENTREZ, words.DESCRIPTION, words.GENE)
    return any(kind.fullmatch(heading) for kind in kinds)
