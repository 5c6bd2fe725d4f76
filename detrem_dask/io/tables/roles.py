"""Which column names a table's rows. Every table is judged here, by its content first."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from detrem_dask.errors import InputError, some
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import numbers, words
from detrem_dask.io.tables.table import Table
from detrem_dask.limits import LIMITS
from detrem_dask.options import flag

logger = logging.getLogger(__name__)

Column = tuple[str, list[str]]  # A heading and its cells
CountKnown = Callable[[list[str]], int]  # How many of some labels another input has

_LONGEST_NAME = 64
_WIDEST_LONG_TABLE = 50
# These may be numbered as the samples are, in another order.
_OWN_NUMBERING = re.compile("run|library", re.IGNORECASE)


@dataclass(frozen=True)
class Role:
    """What the rows of a table are."""

    noun: str
    heading: re.Pattern[str]
    option: str = ""  # The one that overrides our choice of column

    def chosen(self, options: TableOptions) -> str | None:
        return getattr(options, self.option, None)


GENES = Role("genes", words.GENE, "gene_key")
SAMPLES = Role("samples", words.SAMPLE, "sample_key")
CELLS = Role("cells", words.CELL, "cell_key")
TYPES = Role("cell types", words.CELL_TYPE)


def find_key(
    columns: Sequence[Column],
    role: Role,
    name: str,
    chosen: str | None = None,
    count_known: CountKnown | None = None,
) -> int:
    """The column that the user chose, or that matches the other inputs, or that looks the part."""
    headings = [heading for heading, _ in columns]
    if chosen is not None and (found := words.find_name(chosen, headings)) is not None:
        return headings.index(found)
    if len(columns) == 1:
        return 0
    if chosen is not None:  # One option serves several tables, so it may be meant for another.
        logger.warning(f"{name} has no column {chosen!r} that could name its {role.noun}.")
    matching = _matching(columns, role, name, count_known) if count_known else None
    return _likeliest(columns, role) if matching is None else matching


def key_column(
    table: Table,
    role: Role,
    count_known: CountKnown | None = None,
    texts: Mapping[int, list[str]] | None = None,
) -> int:
    """`find_key` among all of a table's columns, or among those whose `texts` are given."""
    among = list(texts or table.filled_columns())
    cells = texts.values() if texts else table.read_texts(among)
    columns = list(zip((table.header[column] for column in among), cells, strict=True))
    key = among[find_key(columns, role, table.name, role.chosen(table.options), count_known)]
    if len(among) > 1:
        logger.info(f"{table.name}: the {role.noun} are in {table.describe(key)}")
    return key


def _matching(columns: Sequence[Column], role: Role, name: str, count: CountKnown) -> int | None:
    # Ages or batch numbers may match numbered samples, but they repeat.
    counts = [
        count(list(dict.fromkeys(cells))) if tells_rows_apart(cells) or role is GENES else 0
        for _, cells in columns
    ]
    headed = [
        place
        for place, (heading, _) in enumerate(columns)
        if role.heading.fullmatch(heading) and not _OWN_NUMBERING.match(heading)
    ]
    # Under the right heading it is enough that most names match, though another column has more.
    named = [p for p in headed if 2 * counts[p] > min(max(counts), len(set(columns[p][1])))]
    rivals = [place for place, found in enumerate(counts) if found and 2 * found > max(counts)]
    real = [place for place in rivals if not is_row_numbers(*columns[place])]
    if len(rivals) < 2 or named or (real and real[0] == rivals[0]):
        return next(iter(named or rivals), None)
    # Row numbers match, and so does another column: the samples are numbered.
    first, second = (columns[place] for place in rivals[:2])
    if first[1] == second[1] or words.ROW_NAMES.fullmatch(second[0]) or not _are_numbers(second[1]):
        return rivals[1]
    remedy = f"Name the right one with {flag(role.option)}." if role.option else "Remove one."
    raise InputError(
        f"The {role.noun} of {name} could be in its column {first[0] or rivals[0] + 1!r} or in "
        f"{second[0]!r}: both match the other inputs. {remedy}"
    )


def _likeliest(columns: Sequence[Column], role: Role) -> int:
    """The first column that tells the rows apart about as well as any, and is no measure."""
    fit = [
        place
        for place, (heading, cells) in enumerate(columns)
        if role.heading.fullmatch(heading)
        or (holds_names(heading, cells) and not is_measure(cells))
        if not is_row_numbers(heading, cells)
        or (role.heading.fullmatch(heading) and role is not GENES)
    ]
    distinct = {place: len(set(columns[place][1]) - {"", "NA"}) for place in fit}
    named = [place for place in fit if role.heading.fullmatch(columns[place][0])]
    for place in fit:
        heading, cells = columns[place]
        if place in named:
            return place
        is_second_best = words.DONOR.fullmatch(heading) or _are_numbers(cells)
        if distinct[place] >= 0.8 * max(distinct.values()) and not (named and is_second_best):
            return place
    return 0


def is_row_numbers(heading: str, cells: list[str]) -> bool:
    """Whole numbers that count rows, even after filtering or sorting. Entrez IDs run higher."""
    if not cells or not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    if len(set(cells)) < len(cells) or any(cell[0] == "0" != cell for cell in cells):
        return False
    if (
        len(cells) > 2
        and cells[0] in "01"
        and all(cell == str(number) for number, cell in enumerate(cells, int(cells[0])))
    ):
        return True
    is_unnamed = not heading or words.ROW_NUMBER.fullmatch(heading)
    return bool(is_unnamed) and max(map(int, cells)) <= max(LIMITS["genes"], len(cells))


def holds_names(heading: str, cells: list[str]) -> bool:
    """Whether a column can name things, as a biotype, a chromosome or a position cannot."""
    given = [cell for cell in cells if cell not in ("", "NA")]
    if words.POSITION.fullmatch(heading) or sum(map(len, given)) >= _LONGEST_NAME * len(given):
        return False
    distinct = set(given)
    # A gene may have dozens of transcripts, but no list of categories looks like genes.
    are_genes = words.GENE.fullmatch(heading) or len(distinct) > 2000
    most = 30 if are_genes or any(map(words.WELL_KNOWN_GENE.fullmatch, distinct)) else 3
    return most * len(distinct) > len(given)


def require_wide(table: Table, key: int, labels: list[str]) -> None:
    """Refuse a long table, which would read as one sample whose genes repeat."""
    rows, keys = len(labels), len(set(labels))
    others = [column for column in table.filled_columns() if column != key]
    if 3 * keys > 2 * rows or not 2 <= len(others) <= _WIDEST_LONG_TABLE:
        return
    for column, cells in zip(others, table.read_texts(others), strict=True):
        levels, pairs = len(set(cells)), len(set(zip(labels, cells, strict=True)))
        if 2 * pairs < 3 * keys or pairs < min(keys, 2) * levels:
            continue  # It describes the keys, or the rows, and does not cross them.
        filled = pairs / (keys * levels)
        if (filled > 0.9 and keys > 2) if _are_numbers(cells) else (filled > 0.2 or pairs == rows):
            raise InputError(
                f"{table.name} is a long table, with a row for each {table.header[key] or 'label'} "
                f"and {table.header[column] or 'label'}: {table.describe(column)} holds "
                f"{some(dict.fromkeys(cells), 3)}. Give each sample or cell type its own column."
            )


def tells_rows_apart(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells) - cells.count("")


def _are_numbers(cells: list[str]) -> bool:
    return not any(map(numbers.is_text, cells))


def is_measure(cells: list[str]) -> bool:
    return _are_numbers(cells) and not all(cell.isdigit() for cell in cells if cell)
