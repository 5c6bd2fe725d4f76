"""Methods by name. The command line, the fingerprints and the report follow from an entry."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, create_model, model_validator

from detrem_dask.options import Options

if TYPE_CHECKING:
    from detrem_dask.engine.storage.arrays import Manifest


@dataclass(frozen=True)
class Method:
    name: str
    # A class, or "module:Class" within this package, so that --help need not import it
    estimator: type | str
    # For the report. A name in braces is one of the citations, or else one of the settings.
    paragraph: "str | Callable[[Manifest], str]"
    citations: Mapping[str, str] = field(default_factory=dict)
    options: type[Options] = Options  # Its own, with their checks. Other methods refuse them.
    implied_by: tuple[str, ...] = ()  # Options that choose it when no method is named
    needs_proportions: bool = True  # Of a network's method

    def load(self) -> Any:
        if isinstance(self.estimator, str):
            return resolve_name(f"detrem_dask.{self.estimator}")
        return self.estimator


class Registry(dict[str, Method]):
    """The first method is the default."""

    def __init__(self, *methods: Method) -> None:
        super().__init__({method.name: method for method in methods})

    def register(self, method: Method) -> None:
        self[method.name] = method


class MethodOptions(Options):
    """Method"""

    methods: ClassVar[Registry]
    method: str = Field("", description="The method to use.")

    @classmethod
    def complete(cls) -> type[Self]:
        return _with_methods(cls, tuple((m.name, m.options) for m in cls.methods.values()))

    @property
    def entry(self) -> Method:
        return self.methods[self.method]

    @model_validator(mode="before")
    @classmethod
    def _options_may_choose(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {name for name, value in values.items() if value is not None}
        implied = [name for name, entry in cls.methods.items() if given & set(entry.implied_by)]
        return {"method": implied[0]} | values if implied else values

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        command = type(self).__bases__[-1]
        assert issubclass(command, Options)
        for option in sorted(type(self).model_fields.keys() - command.model_fields.keys()):
            takers = [name for name, m in self.methods.items() if option in m.options.model_fields]
            names = " or ".join(filter(None, [", ".join(takers[:-1]), takers[-1]]))
            self.only_for(f"--method {names}", self.method in takers, option)
        return self


@functools.cache
def _with_methods(command: Any, methods: tuple[tuple[str, type[Options]], ...]) -> Any:
    if command.model_fields["method"].annotation is not str:
        return command
    own = dict.fromkeys(options for _, options in methods)
    groups = [g for g in own if not any(issubclass(o, g) for o in {*own, command} - {g})]
    names, text = tuple(command.methods), command.model_fields["method"].description
    method: Any = Literal[names], Field(names[0], description=text)
    return create_model(
        command.__name__, __base__=(*groups, command), __doc__="Method", method=method
    )
