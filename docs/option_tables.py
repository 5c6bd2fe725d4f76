"""The site's page of every command's options, from their declarations."""

from collections import defaultdict
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from detrem_dask.commands import COMMANDS
from detrem_dask.options import flag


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
    parts = ["# Every option\n", "## Commands\n"]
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
