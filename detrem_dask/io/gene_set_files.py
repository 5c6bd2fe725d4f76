"""GMT files: on each line a set's name, a description and its genes, with tabs between them."""

import csv
from pathlib import Path

from detrem_dask.errors import InputError
from detrem_dask.io.opening import text_chunks


def is_gmt(path: str) -> bool:
    return ".gmt" in Path(path.lower()).suffixes


def read_gmt(path: Path) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for first, text in text_chunks(path, 1 << 22):
        for number, line in enumerate(text.split("\n"), first):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter="\t"), [])]
            if not any(cells):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(
                    f"Line {number} of {path} is not a gene set. In a GMT file, each line has a "
                    "name, a description and the genes, with tabs between them."
                )
            genes = list(filter(None, cells[2:]))
            if set(sets.setdefault(cells[0], genes)) != set(genes):
                raise InputError(f"{path} has two different sets named {cells[0]!r}. Rename one.")
    return sets
