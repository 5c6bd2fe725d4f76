"""Imports point one way."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

LAYERS = [
    {"errors", "logs", "version"},
    {"labels", "limits"},
    {"methods", "options"},
    {"store"},
    {"readers", "runtime"},
    {"stages"},
    {"results"},
    {"simulate"},
    {"scoring"},
    {"report", "config"},
    {"pipeline"},
    {"commands"},
    {"arguments", "api"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
PACKAGE = ROOT / "detrem_dask"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield path, path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_no_module_imports_from_its_own_level_or_above():
    wrong = [
        f"{path.relative_to(ROOT)} imports {'.'.join(name)}"
        for path, layer in modules()
        for name in imports(path)
        if name[0] == "detrem_dask" and name[1] != layer and RANK[name[1]] >= RANK[layer]
    ]
    assert not wrong


def test_methods_know_only_arrays():
    found = {name[0] for path, layer in modules() if layer == "methods" for name in imports(path)}
    assert "numpy" in found
    assert not found & {"dask", "distributed", "zarr", "xarray", "pandas"}


def test_only_the_store_uses_zarr_apart_from_reading_users_files():
    users = {layer for path, layer in modules() for name in imports(path) if name[0] == "zarr"}
    assert users <= {"store", "readers"}


@pytest.mark.parametrize("arguments", [["--help"], ["network", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "detrem_dask", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "detrem_dask.cli.main" in loaded
    assert not loaded & {"numpy", "dask", "zarr", "numba", "pandas"}
