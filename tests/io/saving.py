"""Write a table in the ways that spreadsheets, Windows, R and people save it."""

import gzip
from dataclasses import dataclass, fields

from detrem_dask.io.bulk import open_bulk
from detrem_dask.io.reading_options import BulkOptions

TITLES = {
    "none": [],
    "title": [["Supplementary Table 2"]],
    "word": [["Data"], []],
    "punctuated": [["Cortex, batch 1; final"], [], ["Exported on 3 May 2024"]],
    "comment": [["# made by: tool --in a,b"], ["# version 2"]],
}


@dataclass(frozen=True)
class Style:
    delimiter: str = "\t"
    decimal: str = "."
    quotes: str = "needed"
    encoding: str = "utf-8"
    newline: str = "\n"
    title: str = "none"
    corner: str = "kept"
    padded: bool = False  # Titles and blank rows are as wide as the table
    blank_rows: bool = False
    spaces: bool = False
    empty_columns: int = 0
    final_newline: bool = True
    form: str = "text"


CHOICES = {
    "delimiter": ["\t", ",", ";", " "],
    "decimal": [".", ","],
    "quotes": ["needed", "text", "all"],
    "encoding": ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"],
    "newline": ["\n", "\r\n", "\r"],
    "title": list(TITLES),
    "corner": ["kept", "empty", "short"],
    "padded": [False, True],
    "blank_rows": [False, True],
    "spaces": [False, True],
    "empty_columns": [0, 1, 2],
    "final_newline": [True, False],
    "form": ["text", "upper", "gzip", "xlsx"],
}


def single_changes():
    plain = Style()
    return [plain] + [
        Style(**{name: choice})
        for name, choices in CHOICES.items()
        for choice in choices
        if choice != getattr(plain, name)
    ]


def random_style(random):
    """Each habit at random, half of them left plain."""
    chosen = {
        field.name: random.choice(CHOICES[field.name])
        for field in fields(Style)
        if field.name == "delimiter" or random.random() < 0.5
    }
    return Style(**chosen)


def save(folder, rows, style=None, stem="table"):
    style = style or Style()
    header, *body = map(list, rows)
    header[:1] = {"kept": header[:1], "empty": [""], "short": []}[style.corner]
    if style.blank_rows:
        body = [*body[:1], [], *body[1:], [], []]
    if style.form == "xlsx":
        return _save_workbook(folder / f"{stem}.xlsx", [*TITLES[style.title], header, *body])
    is_spaced = style.delimiter == " "
    extra = 0 if is_spaced else style.empty_columns
    width = len(rows[0]) + extra

    def line(row, is_title=False):
        is_plain = is_title and not style.padded
        cells = list(row) if is_plain else [_cell(value, style) for value in row]
        if style.padded and not is_spaced:
            cells += [""] * (width - len(cells))
        elif row and not is_title:
            cells += [""] * extra
        return style.delimiter.join(cells)

    lines = [line(row, True) for row in TITLES[style.title]] + list(map(line, [header, *body]))
    text = style.newline.join(lines) + style.newline * style.final_newline
    data = text.encode(style.encoding)
    suffix = {"\t": ".tsv", " ": ".txt"}.get(style.delimiter, ".csv")
    suffix = {"upper": suffix.upper(), "gzip": suffix + ".gz"}.get(style.form, suffix)
    path = folder / (stem + suffix)
    path.write_bytes(gzip.compress(data) if style.form == "gzip" else data)
    return path


def _cell(value, style):
    is_text = isinstance(value, str)
    text = value if is_text else repr(value).replace(".", style.decimal)
    is_needed = style.delimiter in text or '"' in text or (style.delimiter == " " and not text)
    if is_needed or style.quotes == "all" or (style.quotes == "text" and is_text):
        text = '"' + text.replace('"', '""') + '"'
    return f" {text} " if style.spaces else text


def _save_workbook(path, rows):
    from openpyxl import Workbook

    book = Workbook()
    for row in rows:
        book.active.append([None if value == "" else value for value in row])
    book.save(path)
    return path


def write(path, text):
    """Write a tab-separated file, with | for a tab."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.replace("|", "\t"), encoding="utf-8")
    return path


def bulk_rows(scratch, *sources, **options):
    """A cohort as (samples, {gene: values})."""
    with open_bulk(sources, BulkOptions(**options), scratch) as bulk:
        values = bulk.read_genes(0, len(bulk.genes))
        return bulk.samples, dict(zip(bulk.genes.ids, values.T.tolist(), strict=True))
