"""A TOML config, as the options of `deconvolve` and of `network`."""

import tomllib
from pathlib import Path
from typing import Any

from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.errors import InputError
from detrem_dask.io.opening import text_chunks
from detrem_dask.networks.network_options import NetworkCommand
from detrem_dask.options import Options, suggest
from detrem_dask.workflow.run_options import SHARED_GROUPS

_COMMANDS: dict[str, type[Options]] = {"deconvolve": DeconvolveCommand, "network": NetworkCommand}
_SHARED = {name for group in SHARED_GROUPS for name in group.model_fields}


def _sections() -> dict[str, type[Options]]:
    return {name: command.complete() for name, command in _COMMANDS.items()}


def _taken() -> dict[str, str]:
    return {name: section for section, group in _sections().items() for name in group.model_fields}


def read_config(
    path: str, overrides: dict[str, Any]
) -> tuple[DeconvolveCommand | None, NetworkCommand]:
    """A config that gives its own proportions and no reference has no deconvolution."""
    content = _read_toml(path)
    folder = Path(path).expanduser().parent
    given: dict[str, dict[str, Any]] = {section: {} for section in _sections()}
    for key, value in content.items():
        if key == "scheduler" and isinstance(value, str) and (folder / value).is_file():
            value = str(folder / value)
        if key not in _sections():
            for section in _sections_taking(key, path):
                given[section][key] = value
    for section, options in _sections().items():
        table = content.get(section, {})
        if not isinstance(table, dict):
            raise InputError(f"{path}: {section} must be a table, [{section}].")
        for key in table:
            _check_place(key, section, path)
        given[section] = {
            key: _beside(folder, key, value, options)
            for key, value in (given[section] | table).items()
        } | {key: value for key, value in overrides.items() if key in options.model_fields}
    if "reference" in overrides:
        del given["network"]["reference"]
    try:
        network = NetworkCommand.parse(given["network"])
        needs_none = network.proportions is not None or not network.needs_proportions
        if needs_none and "reference" not in given["deconvolve"]:
            return None, network
        return DeconvolveCommand.parse(given["deconvolve"]), network
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_toml(path: str) -> dict[str, Any]:
    text = "".join(chunk for _, chunk in text_chunks(Path(path).expanduser(), 1 << 20))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a path with "
            "backslashes needs single ones."
        ) from None


def _sections_taking(key: str, path: str) -> list[str]:
    sections = [name for name, options in _sections().items() if key in options.model_fields]
    if not sections:
        raise InputError(
            f"{path} has the unknown key {key!r}.{suggest(key, [*_taken(), *_sections()])}"
        )
    if key == "reference":  # The network gets it with the proportions.
        return ["deconvolve"]
    if len(sections) > 1 and key not in _SHARED:
        raise InputError(f"{path}: put {key!r} under [deconvolve] or [network].")
    return sections


def _check_place(key: str, section: str, path: str) -> None:
    known = list(_sections()[section].model_fields)
    if key in _SHARED:
        raise InputError(f"{path}: move {key!r} from [{section}] to the top, above every table.")
    if key not in known:
        remedy = f" It belongs under [{_taken()[key]}]." if key in _taken() else suggest(key, known)
        raise InputError(f"{path} has the unknown key {key!r} under [{section}].{remedy}")


def _beside(folder: Path, key: str, value: Any, options: type[Options]) -> Any:
    """Paths are relative to the config. Other lists, such as one of genes, stay as they are."""
    if not options.names_a_file(key):
        return value
    if isinstance(value, list) and options.takes_several(key):
        return [_beside(folder, key, path, options) for path in value]
    if isinstance(value, str):
        return value if "://" in value else str(folder / Path(value).expanduser())
    if not isinstance(value, list):
        raise InputError(f"The config's {key} is {value!r}, and must be a path in quotes.")
    return value
