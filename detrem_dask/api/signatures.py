"""Each function's keywords and their documentation, from the one declaration of the options."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from detrem_dask.api.calls import in_python
from detrem_dask.commands import COMMANDS
from detrem_dask.options import IS_A_LIST, NAMES_A_FILE, Options

Function = TypeVar("Function", bound=Callable[..., Any])
_SPECIAL = {
    "out": "Location",
    "config": "Location",
    "memory_limit": "int | str",
    "cluster": "Mapping[str, Any]",
}


def takes(options: str | type[Options], *without: str) -> Callable[[Function], Function]:
    """Name a function's `**options`: those of a command, or of a group."""
    group = COMMANDS[options].options if isinstance(options, str) else options
    fields = {name: field for own in group.groups().values() for name, field in own.items()}

    def documented(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        for name, field in fields.items():
            if name not in signature.parameters and name not in without:
                default = field.default
                if field.is_required():
                    default = None if name == "out" else inspect.Parameter.empty
                kind, annotation = inspect.Parameter.KEYWORD_ONLY, _annotation(name, field, default)
                parameters.append(
                    inspect.Parameter(name, kind, default=default, annotation=annotation)
                )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        entries = "\n".join(
            _entry(own, fields[own.name]) for own in parameters if own.name in fields
        )
        summary, title, rest = inspect.cleandoc(function.__doc__ or "").partition("Returns\n---")
        heading = "" if "Parameters\n---" in summary else "\n\nParameters\n----------"
        function.__doc__ = f"{summary.rstrip()}{heading}\n{entries}\n\n{title}{rest}"
        return function

    return documented


def _annotation(name: str, field: FieldInfo, default: Any) -> str:
    if name in _SPECIAL:
        text = _SPECIAL[name]
    elif field.annotation == tuple[Any, ...]:
        text = "Data | Sequence[Data]"
    elif NAMES_A_FILE in field.metadata:
        text = "Data"
    elif IS_A_LIST in field.metadata:
        is_names = field.annotation == tuple[str, ...] | None
        text = "str | Sequence[str]" if is_names else "str | float | Sequence[float]"
    elif get_origin(field.annotation) is Literal:
        text = f"Literal[{', '.join(map(repr, get_args(field.annotation)))}]"
    else:
        text = inspect.formatannotation((get_args(field.annotation) or [field.annotation])[0])
    return f"{text} | None" if default is None else text


def _entry(parameter: inspect.Parameter, field: FieldInfo) -> str:
    is_required = parameter.default is inspect.Parameter.empty
    default = "" if is_required else f", default {parameter.default!r}"
    text = textwrap.indent(textwrap.fill(in_python(field.description or ""), 84), "    ")
    return f"{parameter.name} : {parameter.annotation}{default}\n{text}"
