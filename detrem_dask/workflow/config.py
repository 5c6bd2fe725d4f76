"""A TOML config, as the options of `deconvolve`, of `network` and of the findings."""

import tomllib
from pathlib import Path
from typing import Any

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.deconvolution.deconvolve_options import DeconvolveCommand
from detrem_dask.errors import InputError
from detrem_dask.findings.associate_options import AssociateCommand
from detrem_dask.findings.enrich_options import EnrichCommand
from detrem_dask.findings.replicate_options import ReplicateCommand
from detrem_dask.io.opening import text_chunks
from detrem_dask.networks.network_options import NetworkCommand
from detrem_dask.options import Options, suggest
from detrem_dask.workflow.run_options import SHARED_GROUPS

_COMMANDS: dict[str, type[Options]] = {"deconvolve": DeconvolveCommand, "network": NetworkCommand}
FINDINGS: dict[str, type[Options]] = {
    "enrich": EnrichCommand,
    "associate": AssociateCommand,
    "replicate": ReplicateCommand,
}
_SET_BY_RUN = {"folder", *ComputeOptions.model_fields}
# Findings take seconds, so they do not wait for batch jobs of their own.
_RUNNING = ("out", "memory_limit", "overwrite")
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
    tables = (content, content.get("deconvolve"), overrides)
    deconvolves = any(isinstance(table, dict) and "reference" in table for table in tables)
    for key, value in content.items():
        if key == "scheduler" and isinstance(value, str) and (folder / value).is_file():
            value = str(folder / value)
        if key not in _sections() and key not in FINDINGS:
            for section in _sections_taking(key, path, deconvolves):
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


def read_findings(path: str, network: NetworkCommand) -> dict[str, dict[str, Any]]:
    """The options of each finding that has a table, with the network's as defaults."""
    content, found = _read_toml(path), {}
    for name, command in FINDINGS.items():
        if not isinstance(table := content.get(name), dict | None):
            raise InputError(f"{path}: {name} must be a table, [{name}].")
        if table is None:
            continue
        known = [key for key in command.model_fields if key not in _SET_BY_RUN]
        for key in table.keys() - known:
            raise InputError(
                f"{path} has the unknown key {key!r} under [{name}].{suggest(key, known)}"
            )
        # The other cohort has samples of its own, and perhaps another layout.
        inherited = ["gene_map", "gene_map_keys"] if name == "replicate" else known
        inherited = [
            key for key in inherited if key in network.model_fields_set - {"genes", "seed"}
        ]
        values = {key: getattr(network, key) for key in (*inherited, *_RUNNING)}
        if name == "associate":
            values["samples"] = network.sheet_source
        folder = Path(path).expanduser().parent
        values |= {key: _beside(folder, key, value, command) for key, value in table.items()}
        found[name] = values | {"folder": network.out}
        try:
            command.parse(({"proportions": ""} if name == "replicate" else {}) | found[name])
        except InputError as error:
            raise InputError(f"{path}, under [{name}]: {error}") from None
    return found


def _read_toml(path: str) -> dict[str, Any]:
    text = "".join(chunk for _, chunk in text_chunks(Path(path).expanduser(), 1 << 20))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a path with "
            "backslashes needs single ones."
        ) from None


def _sections_taking(key: str, path: str, deconvolves: bool) -> list[str]:
    sections = [name for name, options in _sections().items() if key in options.model_fields]
    if not sections:
        for name, command in FINDINGS.items():
            if key in command.model_fields.keys() - {"folder"}:
                raise InputError(f"{path}: put {key!r} under [{name}].")
        remedy = suggest(key, [*_taken(), *_sections(), *FINDINGS])
        raise InputError(f"{path} has the unknown key {key!r}.{remedy}")
    if key == "reference":  # The network gets it with the proportions.
        return ["deconvolve"]
    if key == "cell_sizes":  # A deconvolution passes on shares of RNA, which need no sizes.
        return ["deconvolve" if deconvolves else "network"]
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
