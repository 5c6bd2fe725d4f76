"""Write the tables of docs/reference.md, and the API's type stub, from the options' declarations.

python scripts/write_reference.py
"""

import inspect
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from detrem_dask.api import functions
from detrem_dask.commands import COMMANDS
from detrem_dask.options import flag

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
STUB = PAGE.parents[1] / "detrem_dask" / "__init__.pyi"
STUB_HEAD = """\
# Written by scripts/write_reference.py, so that editors and type checkers see each keyword.
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from detrem_dask.api.functions import Data, Location
from detrem_dask.errors import DamagedStoreError as DamagedStoreError
from detrem_dask.errors import InputError as InputError
from detrem_dask.errors import RunError as RunError

__version__: str

"""
MARK = "<!-- scripts/write_reference.py writes the rest. -->\n"


def page() -> str:
    """Options that several commands share stand once, after the commands."""
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, command in COMMANDS.items():
        for title, fields in command.options.groups().items():
            rows = [_row(*entry, command.positional) for entry in fields.items()]
            tables[name][title] = "".join(rows)
            users[title, tables[name][title]].append(name)
    shared = {}
    for (title, rows), names in users.items():
        if len(names) > 1 and rows.count("\n") > 2 and title != "Inputs":
            shared.setdefault(title, rows)
    parts = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "## Commands\n"]
    for name, command in COMMANDS.items():
        links = [title for title, rows in tables[name].items() if shared.get(title) == rows]
        own = "".join(rows for title, rows in tables[name].items() if title not in links)
        parts += [f"### {name}\n", f"{command.summary}\n", _table(own)]
        if links:
            parts.append(f"Also: {', '.join(map(_link, links))}.\n")
    parts.append("## Shared options\n")
    for title, rows in shared.items():
        parts += [f"### {title}\n", _table(rows)]
    return "\n".join(parts)


def stub() -> str:
    lines = []
    for name in functions.__all__:
        signature = inspect.signature(getattr(functions, name))
        listed = []
        for own in signature.parameters.values():
            listed += ["*"] * (own.kind is own.KEYWORD_ONLY and "*" not in listed)
            default = "" if own.default is own.empty else f" = {own.default!r}"
            listed.append(f"{own.name}: {own.annotation}{default}")
        lines.append(f"def {name}({', '.join(listed)}) -> {signature.return_annotation}: ...\n")
    return STUB_HEAD + "".join(lines)


def _link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-').replace(',', '')})"


def _table(rows: str) -> str:
    return f"| Option | Default | Meaning |\n|---|---|---|\n{rows}"


def _row(name: str, field: FieldInfo, positional: str | None) -> str:
    shown = name.upper() if name == positional else flag(name)
    if name == "cluster":
        shown = "[cluster]"
    elif field.default is True:
        shown += f"`, `--no-{flag(name)[2:]}"
    elif get_origin(field.annotation) is Literal:
        shown += " " + "|".join(map(str, get_args(field.annotation)))
    if field.is_required():
        default = "required"
    elif field.default is True:
        default = "on"
    else:
        default = "" if field.default is False or field.default in (None, ()) else field.default
    cells = (f"`{shown}`", default, field.description)
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    STUB.write_text(stub(), encoding="utf-8")
