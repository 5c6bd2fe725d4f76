"""Imports point one way, and each name means one thing."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import ROOT

LAYERS = [
    {"errors", "logs", "version"},
    {"labels", "limits"},
    {"options", "numerics"},
    {"compute_options"},
    {"engine"},
    {"registry", "io"},
    {"data"},
    {"preparation"},
    {"deconvolution", "networks", "bmind", "simulate"},
    {"evaluation", "findings"},
    {"plotting"},
    {"report"},
    {"workflow"},
    {"commands"},
    {"api", "cli"},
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


def test_mathematics_knows_only_arrays():
    paths = [
        path for path, layer in modules() if layer == "numerics" or path.stem.endswith("_math")
    ]
    found = [name for path in paths for name in imports(path)]
    assert len(paths) > 20
    assert not {name[0] for name in found} & {"dask", "distributed", "zarr", "xarray", "pandas"}
    ours = [name for name in found if name[0] == "detrem_dask" and name[1] != "numerics"]
    assert not [name for name in ours if not any(part.endswith("_math") for part in name)]


def test_only_storage_uses_zarr_apart_from_reading_users_files():
    users = {layer for path, layer in modules() for name in imports(path) if name[0] == "zarr"}
    assert users <= {"engine", "io"}


def test_no_two_files_or_classes_share_a_name():
    names = [path.name for path, _ in modules() if path.name != "__init__.py"]
    for path, _ in modules():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        names += [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    assert not [name for name, count in Counter(names).items() if count > 1]


def test_options_import_nothing_heavy():
    script = "from detrem_dask.commands import COMMANDS; [c.options for c in COMMANDS.values()]"
    script += "; import sys; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not set(done.stdout.split()) & {"numpy", "dask", "zarr", "numba", "pandas"}


@pytest.mark.parametrize("arguments", [["--help"], ["network", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "detrem_dask", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "detrem_dask.cli.main" in loaded
    assert not loaded & {"numpy", "dask", "zarr", "numba", "pandas"}
