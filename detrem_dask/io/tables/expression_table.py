"""Which columns of an expression table hold what, and on which side its genes are."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from detrem_dask.errors import InputError, some
from detrem_dask.io.tables import roles, words
from detrem_dask.io.tables.statistics_math import not_samples
from detrem_dask.io.tables.table import Block, Columns, Table

logger = logging.getLogger(__name__)

# The counts of RSEM, salmon and kallisto, whose other columns describe the same sample
_TOOL_COUNTS = ("expected_count", "NumReads", "est_counts")
_STAR_COLUMNS = {"unstranded": 1, "forward": 2, "reverse": 3}
_GDC_COLUMNS = ["unstranded", "stranded_first", "stranded_second"]  # STAR's, with a header
_MEASURE = re.compile(r"(raw|read)?[\W_]*(counts?|reads|tpm|[fr]pkm|cpm|value|expression)", re.I)
_SUMMARY_WORD = re.compile(r"mean|av(era)?g|(?<![a-z])(ave|sum|total)(?![a-z])", re.IGNORECASE)
_JUDGED_VALUES = 200_000  # Enough to judge columns by, in a few milliseconds


@dataclass(frozen=True)
class ExpressionTable:
    table: Table
    key: int
    annotations: list[int]
    values: list[int]
    is_unnamed: bool  # One sample, which the table does not name
    label_rows: Mapping[str, list[str]] = field(default_factory=dict)  # Each as wide as the table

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
        if self.table.stated_shape and self.table.stated_shape[0] != rows:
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

    def without_statistics(self) -> "ExpressionTable":
        """For a table with its genes in rows: only the columns that are samples or cell types."""
        table, names = self.table, [self.table.header[column] for column in self.values]
        # Columns that are named alike but for their digits are of one kind, and most are samples.
        stems, kept = (
            [re.sub(r"\d+", "0", name) for name in names],
            table.options.keep_columns or (),
        )
        ((usual, times),) = Counter(stems).most_common(1)
        is_suspect = np.array([stem != usual or times == 1 for stem in stems])
        is_suspect &= [not kept or not words.find_name(name, kept) for name in names]
        if len(names) < 3 or table.stated_shape or not is_suspect.any():
            return self
        values = next(table.blocks(Columns([self.key], self.values))).values
        values = values[:: values.size // max(_JUDGED_VALUES, 200 * len(names)) + 1]
        values = np.where(np.isfinite(values), values, 0)
        found = dict.fromkeys(_named_summaries(values, names, is_suspect), "sums up the samples")
        rest = np.setdiff1d(np.arange(len(names)), list(found))
        is_named = np.array([bool(_SUMMARY_WORD.search(name)) for name in names])
        judged = not_samples(values[:, rest], is_suspect[rest], is_named[rest])
        spared = {stems[column] for place, column in enumerate(rest) if place not in judged}
        found |= {rest[c]: why for c, why in judged.items() if stems[rest[c]] not in spared}
        for column, why in sorted(found.items()):
            logger.warning(
                f"{table.name}: the column {names[column]!r} {why}, and is left out. If it is a "
                "sample, name it in --keep-columns."
            )
        return replace(
            self, values=[c for place, c in enumerate(self.values) if place not in found]
        )


def find_values(table: Table, strand: str = "unstranded") -> ExpressionTable:
    table.require_rows()
    header, filled = table.header, table.filled_columns()
    if not table.has_header and table.head[0][0] == "N_unmapped" and len(filled) == 4:
        logger.debug(f"{table.name}: reading STAR's {strand} counts")
        return ExpressionTable(table, 0, [], [_STAR_COLUMNS[strand]], True)
    values = _tools_column(header, strand)
    is_tools = bool(values)
    if table.stated_shape:
        if not 0 < table.stated_shape[1] < len(filled):
            raise InputError(f"{table.name} lacks samples that its second line states. Correct it.")
        values = filled[-table.stated_shape[1] :]
    elif not is_tools:
        values = _columns_of_numbers(table)
    if not values:
        raise InputError(
            f"{table.name} has no columns of numbers: its first row of data is "
            f"{some(cell[:30] for cell in table.head[0])}. Give a table of genes by samples."
        )
    label_rows = table.take_label_rows(values)
    rest = sorted(set(filled) - set(values))
    labels = [c for c in rest if c == rest[0] or not _is_no_label(header[c], is_tools)]
    key = _key(table, labels)
    if len(rest) > 1 and not is_tools:
        others = some((header[c] or c + 1 for c in rest if c != key), 10)
        logger.info(
            f"{table.name}: {table.describe(key)} names the rows, and {others} are annotations"
        )
    is_unnamed = len(values) == 1 and (
        is_tools or not table.has_header or _MEASURE.fullmatch(header[values[0]]) is not None
    )
    return ExpressionTable(
        table, key, [c for c in labels if c != key], values, is_unnamed, label_rows
    )


def _columns_of_numbers(table: Table) -> list[int]:
    header, (first, *others) = table.header, table.filled_columns()
    kept = table.options.keep_columns or ()
    keys = [key for key in (table.options.gene_key, table.options.sample_key) if key]
    unknown = [
        column
        for column in others
        if words.find_name(header[column], kept)
        or not (words.ANNOTATION.fullmatch(header[column]) or words.find_name(header[column], keys))
    ]
    texts = set(table.text_columns([first, *unknown]))
    values = [column for column in unknown if column not in texts]
    # The first column holds labels even if they are numbers, unless the genes come last.
    last, heading = (others or [first])[-1], header[first]
    is_label = words.ANY_LABEL.fullmatch(heading) or words.ROW_NUMBER.fullmatch(heading)
    if first in texts or not heading or is_label or words.ANNOTATION.fullmatch(heading):
        return values
    cells = [row[last] for row in table.head]
    has_genes_last = last not in values and (
        words.GENE.fullmatch(header[last]) or len(set(cells)) > 0.8 * len(cells) > 8
    )
    return [first, *values] if has_genes_last and heading not in keys else values


def _key(table: Table, labels: list[int]) -> int:
    """A large table is not read twice, unless only all of a column shows if it counts the rows."""
    if not labels:
        raise InputError(f"{table.name} has no column of genes. Add one before the others.")
    columns = [(table.header[c], [row[c] for row in table.head]) for c in labels]
    if len(labels) > 1 and roles.is_row_numbers(*columns[0]):
        columns = list(zip((h for h, _ in columns), table.read_texts(labels), strict=True))
    names = [heading for heading, _ in columns]
    chosen = table.options.gene_key or words.find_name(table.options.sample_key or "?", names)
    role = roles.CELLS if words.CELL.fullmatch(names[0]) else roles.GENES  # It may be transposed.
    key = roles.find_key(columns, role, table.name, chosen)
    heading, cells = columns[key]
    are_values = roles.is_measure(cells) or (cells.count("0") > 1 and all(map(str.isdigit, cells)))
    if are_values and heading and len(cells) >= 20 and not words.ANY_LABEL.fullmatch(heading):
        raise InputError(
            f"{table.name} has no column of genes: {heading!r} holds {some(cells, 3)}. Save it "
            "with its row names."
        )
    return labels[key]


def _is_no_label(heading: str, is_tools: bool) -> bool:
    if is_tools:
        return not words.GENE.fullmatch(heading)
    return any(kind.fullmatch(heading) for kind in (words.POSITION, words.STATISTIC))


def _named_summaries(values: np.ndarray, names: list[str], is_suspect: np.ndarray) -> list[int]:
    """A sample may be named 'Total', so a summary must also be the others' sum or mean."""
    is_named = np.array([bool(words.ROW_SUMMARY.fullmatch(name)) for name in names]) & is_suspect
    if (~is_named).sum() < 2:
        return []
    total = values[:, ~is_named].sum(axis=1, keepdims=True)
    is_summary = np.zeros(len(names), bool)
    for expected in (total, total / (~is_named).sum()):
        # Loose enough for a summary that was rounded
        is_summary |= np.abs(values - expected).sum(axis=0) <= 0.005 * expected.sum()
    return np.flatnonzero(is_named & is_summary).tolist()


def _tools_column(header: list[str], strand: str) -> list[int]:
    """The column to read, in a tool's file of several measures of one sample."""
    wanted = set(_TOOL_COUNTS)
    if set(_GDC_COLUMNS) <= set(header):
        wanted = {_GDC_COLUMNS[_STAR_COLUMNS[strand] - 1]}
    elif wanted.isdisjoint(header) and {"TPM", "FPKM"} <= set(header):  # StringTie has no counts.
        wanted = {"TPM"}
    return [column for column, name in enumerate(header) if name in wanted]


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
