"""Command-line arguments, derived from each command's options."""

import argparse
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from detrem_dask.commands import COMMANDS, Command
from detrem_dask.version import __version__

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

PROGRAM = "detrem-dask"
_CONFIG_ONLY = {"cluster"}


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the first without a word."""

    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        if getattr(found, self.dest, value) != value:
            parser.error(f"{flag} is given twice, and takes one value")
        setattr(found, self.dest, value)


class _Joining(argparse.Action):
    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        setattr(found, self.dest, ",".join(filter(None, [getattr(found, self.dest, ""), value])))


def parse_arguments(arguments: list[str]) -> tuple[Command, dict[str, Any]]:
    """The command and the options given, as text. Exits on a usage error or on --help."""
    words = 2 if " ".join(arguments[:2]) in COMMANDS else 1
    name = " ".join(arguments[:words])
    if name not in COMMANDS:
        parser = _overview()
        parser.parse_known_args(arguments)
        parser.error(f"choose a command from: {', '.join(COMMANDS)}")
    return COMMANDS[name], vars(_command_parser(name).parse_args(arguments[words:]))


def _overview() -> argparse.ArgumentParser:
    width = max(map(len, COMMANDS))
    lines = (f"  {name:{width}}  {command.summary}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        PROGRAM,
        usage=f"{PROGRAM} COMMAND [options]",
        description="Cell-type proportions and co-expression networks from bulk RNA-seq.\n\n"
        "commands:\n" + "\n".join(lines),
        epilog=f"`{PROGRAM} COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    from detrem_dask.options import IS_A_LIST, flag

    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"{PROGRAM} {name}",
        usage=" ".join(filter(None, ["%(prog)s", (command.positional or "").upper(), "[options]"])),
        description=command.summary,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for title, fields in command.options.groups().items():
        group = parser.add_argument_group(title)
        for option, field in fields.items():
            argument = _argument(field)
            if command.options.takes_several(option):
                argument |= {"nargs": "+", "action": "extend"}
            elif IS_A_LIST in field.metadata:
                argument["action"] = _Joining
            if option == command.positional:
                argument["metavar"] = option.upper()
                group.add_argument(option, **argument)
            elif option not in _CONFIG_ONLY:
                group.add_argument(flag(option), **argument)
    return parser


def _argument(field: "FieldInfo") -> dict[str, Any]:
    text = (field.description or "").replace("%", "%%")
    if field.annotation is bool:
        action = argparse.BooleanOptionalAction if field.default else "store_true"
        return {"help": text, "action": action}
    if not field.is_required() and field.default not in (None, ()):
        text += f" Default: {field.default}."
    if get_origin(field.annotation) is Literal:
        return {
            "help": text,
            "action": _Once,
            "metavar": "|".join(map(str, get_args(field.annotation))),
        }
    return {"help": text, "action": _Once}
