"""The base of every group of options, and the field types that they share."""

import difflib
import inspect
import os
from collections.abc import Mapping
from copy import copy
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from detrem_dask.errors import InputError

# Marks a field that may name a file: a config resolves it against its own folder.
NAMES_A_FILE = "names a file"
# Marks a list, to which a repeated flag adds.
IS_A_LIST = "is a list"

Group = TypeVar("Group", bound="Options")


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _path_as_text(value: Any) -> Any:
    if isinstance(value, tuple):  # Labels, as a list would be: only `Sources` are tuples.
        return list(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_sources(value: Any) -> Any:
    several = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(map(_path_as_text, several))


# A path or URL; in Python, also the object itself.
Source = Annotated[Any, BeforeValidator(_path_as_text), NAMES_A_FILE]
# One source, or a list of them.
Sources = Annotated[tuple[Any, ...], BeforeValidator(_as_sources), NAMES_A_FILE]
# A list, or one comma-separated string.
Names = Annotated[tuple[str, ...] | None, BeforeValidator(_split_commas), IS_A_LIST]


class Options(BaseModel):
    """A field `a_b` is the flag `--a-b`, the config key `a_b` and the keyword `a_b`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def complete(cls) -> type[Self]:
        """This class with the options that methods add to it, if it has methods."""
        return cls

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an InputError that names the option."""
        known = cls.complete().model_fields
        for name in values:
            if name not in known:
                raise InputError(f"Unknown option {name!r}.{suggest(name, list(known))}")
        try:
            return cls.complete()(**values)
        except ValidationError as error:
            raise InputError(" ".join(map(_describe, error.errors()))) from None

    def only(self, group: type[Group]) -> Group:
        """The part of these options that `group` declares."""
        return group.model_construct(**self.settings(group))

    def settings(self, *groups: type["Options"]) -> dict[str, Any]:
        """The values of the fields that `groups` declare."""
        return {name: getattr(self, name) for group in groups for name in group.model_fields}

    @classmethod
    def names_a_file(cls, name: str) -> bool:
        return NAMES_A_FILE in cls.model_fields[name].metadata

    @classmethod
    def takes_several(cls, name: str) -> bool:
        return cls.model_fields[name].annotation == tuple[Any, ...]

    @classmethod
    def groups(cls) -> dict[str, dict[str, FieldInfo]]:
        """The fields under their titles, which are the docstrings of the classes declaring them."""
        groups: dict[str, dict[str, FieldInfo]] = {"Inputs": {}}
        left = dict(cls.model_fields)
        for group in cls.__mro__:
            for name in inspect.get_annotations(group):
                if name in left:
                    groups.setdefault(group.__doc__ or "Options", {})[name] = left.pop(name)
        return groups

    def only_for(self, method: str, applies: bool, *names: str) -> None:
        """Refuse options that would be ignored, unless they are at their defaults."""
        for name in names:
            if not applies and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{flag(name)} applies only to {method}")


def like(group: type[Options], name: str) -> Any:
    """An option as another group declares it."""
    return copy(group.model_fields[name])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggest(name: str, known: list[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    nearest = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else f" Choose from: {', '.join(known)}."


def _describe(problem: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{message}."
    option, *within = map(str, problem["loc"])
    name = " ".join([flag(option), *within])
    if problem["type"] == "missing":
        return f"{name} is required."
    return f"{name} is {problem['input']!r}: {message[0].lower()}{message[1:]}."
