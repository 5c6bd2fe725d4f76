"""A table that gives genes other names."""

import logging
from typing import Any

from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers, roles, words
from detrem_dask.io.tables.table import Table, as_label
from detrem_dask.io.tables.table_forms import open_table

logger = logging.getLogger(__name__)

_IDS_A_GENE = 10  # More than the transcripts or probes of an average gene


def read_gene_map(
    source: Any, options: TableOptions, count_known: roles.CountKnown | None = None
) -> dict[str, str]:
    """From the column that has a file's IDs to the column that names genes best."""
    table = open_table(source, options)
    table.require_rows()
    rows = [list(map(as_label, cells)) for _, cells in table.rows(ragged=True)]
    columns = {c: (table.header[c], [row[c] for row in rows]) for c in table.filled_columns()}
    if options.gene_map_keys:
        old, new = (_named(table, key) for key in options.gene_map_keys)
    else:
        # The cohort and the reference must end with one naming, so the table alone settles it.
        new = _target(table, columns)
        others = [c for c in columns if c != new and not roles.is_row_numbers(*columns[c])]
        others = others or [c for c in columns if c != new]
        counts = [count_known(columns[c][1]) if count_known else 0 for c in others]
        old = others[counts.index(max(counts))]
    logger.info(f"{table.name}: mapping {table.describe(old)} to {table.describe(new)}")
    names: dict[str, str] = {}
    clashes = set()
    for one, other in zip(columns[old][1], columns[new][1], strict=True):
        if one and not numbers.is_missing(other) and names.setdefault(one, other) != other:
            clashes.add(one)
    if clashes:
        logger.warning(
            f"{table.name} gives several names to {some(sorted(clashes))}, which stay as they are."
        )
    return {one: other for one, other in names.items() if one not in clashes}


def _named(table: Table, key: str) -> int:
    numbered = [str(column + 1) for column in range(len(table.header))]
    for names in (table.header, numbered):
        if found := words.find_name(key, names):
            return names.index(found)
    raise InputError(f"{table.name} has no column {key!r}. It has {some(table.header, 20)}.")


def _target(table: Table, columns: dict[int, roles.Column]) -> int:
    """The second of two columns; of more, the symbols. Never transcripts, or notes on genes."""
    if len(columns) < 2:
        raise InputError(f"{table.name} needs two columns: the files' IDs, then the gene names.")
    first, *rest = [
        column
        for place, (column, (heading, cells)) in enumerate(columns.items())
        if place or len(columns) == 2 or not roles.is_row_numbers(heading, cells)
    ]

    def names_genes(column: int) -> bool:
        heading, cells = columns[column]
        is_a_note = words.DESCRIPTION.fullmatch(heading) or words.STATISTIC.fullmatch(heading)
        is_prose = 2 * sum(" " in cell for cell in cells) > len(cells)
        is_other = is_a_note or is_prose or roles.is_measure(cells) or are_transcripts(column)
        given = [cell for cell in cells if not numbers.is_missing(cell)]
        if all(map(str.isdigit, given)) and not words.GENE.fullmatch(heading):
            # Entrez IDs, unless unrelated genes share them, as they do lengths
            is_other = is_other or (
                len(set(given)) < 0.95 * len(given) and not are_transcripts(first)
            )
        # Two columns leave no choice, so only what is plainly a list of categories is refused.
        is_meant = len(columns) == 2 and not words.POSITION.fullmatch(heading)
        is_meant = is_meant and (
            _IDS_A_GENE * len(set(given)) > len(given) or words.GENE.fullmatch(heading) is not None
        )
        return (is_meant or roles.holds_names(heading, cells)) and not is_other

    def are_transcripts(column: int) -> bool:
        heading, cells = columns[column]
        return words.share_of(words.TRANSCRIPT, cells) > 0.5 or "transcript" in heading.lower()

    def preference(column: int) -> tuple[bool, ...]:
        heading, cells = columns[column]
        are_ids = words.share_of(words.ENSEMBL_GENE, cells) > 0.5
        is_text = any(map(numbers.is_text, cells))
        looks_like_genes = any(map(words.WELL_KNOWN_GENE.fullmatch, cells))
        is_known = looks_like_genes or words.GENE.fullmatch(heading) is not None
        return is_known, is_text and not are_ids, is_text

    fit = list(filter(names_genes, rest))
    if names_genes(first) and any(map(are_transcripts, rest)):
        fit.append(first)
    if not fit:
        raise InputError(
            f"No column of {table.name} but the first names genes: {table.describe(rest[0])} "
            f"holds {some(dict.fromkeys(columns[rest[0]][1]), 3)}. Give a table from IDs to gene "
            "names, or name its two columns with --gene-map-keys."
        )
    return max(fit, key=preference)
