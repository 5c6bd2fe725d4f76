"""Zarr stores, their completion records and the output folder."""

from detrem_dask.engine.storage.arrays import Arrays, Manifest
from detrem_dask.engine.storage.downloads import fetched
from detrem_dask.engine.storage.fingerprints import Recipe, of_source, of_values
from detrem_dask.engine.storage.outputs import creating, require_free, write_outputs
from detrem_dask.engine.storage.store import Labels, Store, Variable
