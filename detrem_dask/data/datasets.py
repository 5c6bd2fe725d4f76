"""A finished store as an xarray Dataset, which is read lazily and checked as it is."""

import json
import numbers
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from detrem_dask.engine.storage import Store, of_values
from detrem_dask.engine.storage.finished import FinishedStore


@numbers.Number.register
class Record(dict[str, Any]):
    """A dict that goes to netCDF as JSON text.

    netCDF has no dicts. xarray passes a Number on to its writers, and they make an array of it.
    """

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(json.dumps(self).encode(), dtype)


@dataclass(frozen=True)
class _Chunks:
    """One array of a store, as Dask reads it."""

    store: FinishedStore
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.store.read(self.name, index)


def as_dataset(store: FinishedStore) -> xr.Dataset:
    variables = {}
    for name in store.plan.arrays:
        grid = store.grid(name)
        if _is_labels(store, name):
            values = store.read(name)
        else:
            chunks = _Chunks(store, name, grid.shape, grid.dtype, len(grid.shape))
            empty = np.empty((0,) * chunks.ndim, grid.dtype)
            values = dask.array.from_array(
                chunks, grid.chunks, _task_name(store, name), fancy=False, meta=empty
            )
        encoding = {"preferred_chunks": dict(zip(grid.dims, grid.chunks, strict=True))}
        variables[name] = xr.Variable(grid.dims, values, {"long_name": grid.description}, encoding)
    attributes = {name: _portable(value) for name, value in store.attributes.items()}
    dataset = xr.Dataset(variables, attrs=attributes)
    dataset.encoding["store"] = store.location
    return dataset


def store_behind(dataset: Any) -> str | None:
    """The store of which a Dataset is still an untouched view. Queries are quicker there.

    Dask names an array by its graph, so any edit, selection or load changes the name.
    """
    if not isinstance(dataset, xr.Dataset) or "store" not in dataset.encoding:
        return None
    store = Store(dataset.encoding["store"])
    if not store.is_sealed or set(dataset.variables) != {*store.plan.arrays}:
        return None
    for name in store.plan.arrays:
        if dataset[name].dims != store.grid(name).dims:
            return None
        if _is_labels(store, name):
            if dataset[name].values.tolist() != store.labels(name):
                return None
        elif not dataset[name].chunks or dataset[name].data.name != _task_name(store, name):
            return None
    return store.location


def _is_labels(store: Store, name: str) -> bool:
    """Coordinates and text are small, and xarray's writers want them in memory."""
    return store.grid(name).dims == (name,) or store.grid(name).dtype == object


def _task_name(store: Store, name: str) -> str:
    return f"{name}-{of_values(store.location, store.fingerprint)}"


def _portable(value: Any) -> Any:
    """netCDF has no dicts and no booleans."""
    if isinstance(value, dict):
        return Record(value)
    return int(value) if isinstance(value, bool) else value
