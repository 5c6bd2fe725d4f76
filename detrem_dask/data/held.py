"""Any Dataset of a result's shape as a result: copied, subset, edited, or saved by xarray."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from detrem_dask.data.network import PAIR, TISSUE_WIDE, VALUES
from detrem_dask.engine.storage import Arrays, Manifest, files, of_source
from detrem_dask.errors import InputError

# The first of these variables that a Dataset has tells its kind.
_KINDS = {
    "difference": "comparison",
    "term_trait": "association",
    "set_coexpression": "enrichment",
    "preservation_z": "replication",
    "baseline_edges": "sensitivity",
    "correlation": "network",
    "standard_deviation": "expression",
    "rna_fraction": "deconvolution",
    "cell_fraction": "deconvolution",
    "expression": "cohort",
    "total": "reference",
}
# The order of dimensions in our stores. bMIND's has its samples last.
_ORDER = (
    "reference",
    "measured",
    "scenario",
    "replicate",
    "group",
    "subject",
    "alias",
    "trait",
    "term",
    "sample",
    "module",
    "cell_type",
)
# In a network, a variable that has only these was by type before one type was selected.
_BESIDE_TYPE = {"gene", *PAIR, "candidate", "group", "scenario", "replicate"}
_NEVER_BY_TYPE = {"in_set", "group_size"}


class HeldArrays(Arrays):
    def __init__(self, dataset: xr.Dataset, kind: str, location: str = "The Dataset") -> None:
        self.location, self._kind = location, kind
        if any(name in dataset.coords for name in PAIR):
            dataset = _as_network(dataset)
        order = ("cell_type",) if kind == "expression" else _ORDER
        self.dataset = dataset.transpose(*order, "gene", *PAIR, ..., missing_dims="ignore")
        for name in ("sample", "cell_type", "module", "gene", *PAIR):
            if name in dataset.dims and not dataset.get_index(name).is_unique:
                raise InputError(f"{location} has a {name} twice.")
            if name in dataset.coords and name not in dataset.dims:
                raise InputError(f"{location} has lost its {name} axis. Select with a list.")

    @cached_property
    def plan(self) -> Manifest:
        attributes = dict(self.dataset.attrs)
        settings, inputs = (_decoded(attributes.get(name, {})) for name in ("settings", "inputs"))
        arrays = list(map(str, self.dataset.variables))
        version = attributes.get("package_version", "of an unknown version")
        return Manifest(self._kind, settings, inputs, attributes, arrays, package_version=version)

    @cached_property
    def fingerprint(self) -> str:
        """Of the values: an edit leaves the attributes as they were."""
        return str(of_source(self.dataset))

    def _variable(self, name: str) -> xr.Variable:
        if name not in self.dataset.variables:
            raise InputError(f"{self.location} lacks the variable {name!r}, which is needed here.")
        return self.dataset.variables[name].to_base_variable()

    def shape(self, name: str) -> tuple[int, ...]:
        return self._variable(name).shape

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        values = np.array(self._variable(name)[index].compute(scheduler="synchronous"))
        return values.astype(object) if values.dtype.kind in "UT" else values

    def labels(self, name: str) -> list[str]:
        return list(map(str, super().labels(name)))


def held_results(source: Any) -> list[HeldArrays]:
    """Of a Dataset, a dict of them as `run` returns, or a path to which xarray saved one."""
    location = "The Dataset"
    if isinstance(source, str):
        location, source = source, _opened(source)
    if isinstance(source, xr.DataArray):
        is_network = set(PAIR) <= set(source.coords)
        source = source.to_dataset(name=source.name or "correlation") if is_network else {}
    if not isinstance(source, xr.Dataset):
        parts = (part for part in source.values() if isinstance(part, xr.Dataset))
        return [held for part in parts for held in held_results(part)]
    kind = next((kind for name, kind in _KINDS.items() if name in source.data_vars), None)
    if kind == "cohort" and "cell_type" in source["expression"].coords:
        kind = "expression"
    if kind == "deconvolution" and source.attrs.get("kind") == "truth":
        kind = "truth"
    return [HeldArrays(source, kind, location)] if kind else []


def _opened(path: str) -> xr.Dataset:
    location = files.resolve(path)
    try:
        if files.names(location):
            return xr.open_zarr(location, consolidated=False, chunks=None)
        return xr.open_dataset(location)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"xarray cannot open {path}: {error}") from None


def _decoded(record: Any) -> dict[str, Any]:
    return dict(record if isinstance(record, Mapping) else json.loads(record))


def _as_network(dataset: xr.Dataset) -> xr.Dataset:
    """With the axes that a selection of one label dropped, and `gene` over the pairs' genes."""
    if "cell_type" not in dataset.coords:
        raise InputError("A network needs the coordinates cell_type, gene_a and gene_b.")
    dataset = _without_broadcasts(dataset)
    for axis in ("cell_type", *PAIR):
        if axis in dataset.coords and axis not in dataset.dims:
            label, dataset = dataset[axis].item(), dataset.drop_vars(axis)
            restored = {
                name: array.expand_dims(axis)
                for name, array in dataset.data_vars.items()
                if set(array.dims) <= {*_BESIDE_TYPE, "cell_type"} and name not in _NEVER_BY_TYPE
                if axis == "cell_type" or {*PAIR} & {*array.dims}
            }
            dataset = dataset.assign(restored).assign_coords({axis: [label]})
    dataset = _with_modules_renamed(dataset)
    sides = sorted((dataset[name].values.tolist() for name in PAIR), key=len, reverse=True)
    if not (genes := list(dict.fromkeys(sides[0] + sides[1]))):
        raise InputError("The network has no genes. Check your selection.")
    if "gene" in dataset.dims and set(genes) <= set(dataset["gene"].values.tolist()):
        return dataset.sel(gene=genes)
    dataset = dataset.drop_dims("gene", errors="ignore").drop_vars("gene", errors="ignore")
    return dataset.assign_coords(gene=genes)


def _without_broadcasts(dataset: xr.Dataset) -> xr.Dataset:
    """A Dataset's `where` gives every variable the pairs' axes, and `concat` the types' axis."""
    if any({"gene", *PAIR} <= set(array.dims) for array in dataset.data_vars.values()):
        return dataset[[name for name in VALUES if name in dataset]]
    repeated = {
        name: array.isel(cell_type=0, drop=True)
        for name, array in dataset.data_vars.items()
        if "cell_type" in array.dims
        and (name in _NEVER_BY_TYPE or {"sample", "module", "alias"} & set(array.dims))
    }
    return dataset.assign(repeated)


def _with_modules_renamed(dataset: xr.Dataset) -> xr.Dataset:
    """Renaming `cell_type` leaves the modules' types behind. A type's mean proportion tells."""
    if not {"module_cell_type", "given_proportion", "mean_proportion"} <= set(dataset.variables):
        return dataset
    now, before = (dataset[name].values.tolist() for name in ("cell_type", "fitted_type"))
    homes = dataset["module_cell_type"].compute()
    if not set(np.ravel(homes)) <= {*before, TISSUE_WIDE}:  # They were renamed too.
        return dataset
    means = dataset["given_proportion"].mean("sample").values
    is_same = np.isclose(dataset["mean_proportion"].values[:, None], means, rtol=1e-9, atol=0)
    if (is_same.sum(axis=1) == 1).all():
        names = {before[row.argmax()]: new for row, new in zip(is_same, now, strict=True)}
        renamed = [names.get(old, old if old == TISSUE_WIDE else "") for old in np.ravel(homes)]
        return dataset.assign(module_cell_type=homes.copy(data=np.reshape(renamed, homes.shape)))
    if homes.size and not set(now) <= set(before):
        raise InputError("The network's cell types were renamed. Rename module_cell_type alike.")
    return dataset
