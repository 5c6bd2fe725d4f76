"""One Zarr store: its plan, arrays, completion records and commit marker.

zarr.json                      the marker, written last: without it nothing opens the store
<array>/                       Zarr arrays
_work/plan.json                its manifest: recipe, layout, and the number of units in each step
_work/records/<step>/<unit>    the files that a unit wrote, their checksums, and its result
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.engine.storage import files, records
from detrem_dask.engine.storage.arrays import Arrays, Manifest
from detrem_dask.engine.storage.chunks import REPAIR, Grid, Piece, checksum, verified
from detrem_dask.engine.storage.fingerprints import Recipe, of_code
from detrem_dask.engine.storage.leftovers import clear_partial_files
from detrem_dask.engine.storage.remote_systems import is_on_the_web
from detrem_dask.errors import DamagedStoreError

MARKER = "zarr.json"
PRIVATE = "_work"
SETUP = "setup"

Labels = Sequence[Any] | np.ndarray | int


@dataclass(frozen=True)
class Variable:
    """An array of a store. Units fill it, unless `values` is given."""

    dims: tuple[str, ...]
    description: str
    dtype: str = "float64"
    chunks: Mapping[str, int] = field(default_factory=dict)  # Other dimensions are whole.
    values: Any = None
    compressed: bool = True
    is_whole: bool = False  # Written at once, where a stage would chunk it by block


class Store(Arrays):
    """A store at a location. Cheap to make and to send to a worker."""

    def __init__(
        self, location: str, recipe: Recipe | None = None, upstream: Sequence[str] = ()
    ) -> None:
        self.location = location
        self.recipe = recipe
        self._upstream = upstream  # May still grow until the store begins
        self._grids: dict[str, Grid] = {}
        self._written: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    def path(self, *parts: str) -> str:
        return files.join(self.location, *parts)

    # The plan and the marker

    @cached_property
    def _manifest(self) -> Manifest | None:
        content = records.read(self.path(PRIVATE, "plan.json"))
        return Manifest(**content) if content else None

    @property
    def has_begun(self) -> bool:
        return self._manifest is not None

    @property
    def plan(self) -> Manifest:
        if self._manifest is None:
            raise DamagedStoreError(f"The plan of {self.location} is missing or damaged. {REPAIR}")
        return self._manifest

    def _keep(self, plan: Manifest) -> None:
        records.write(self.path(PRIVATE, "plan.json"), asdict(plan))
        del self._manifest

    def declare(self, step: str, units: int) -> None:
        """Add a step to the plan. An iteration does not know its steps beforehand."""
        if step not in self.plan.steps:
            self._keep(replace(self.plan, steps=self.plan.steps | {step: units}))

    @property
    def attributes(self) -> dict[str, Any]:
        """What the marker says. Empty unless this is a finished store of ours."""
        try:
            attributes = json.loads(files.read(self.path(MARKER)) or b"")["attributes"]
            return dict(attributes) if attributes["software"] == "detrem-dask" else {}
        except (ValueError, KeyError, TypeError):
            return {}

    @property
    def is_sealed(self) -> bool:
        return self.has_begun and files.read(self.path(MARKER)) == self._marker()

    def begin(
        self,
        labels: Mapping[str, Labels],
        variables: Mapping[str, Variable],
        layout: Mapping[str, Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the plan and the arrays' metadata, unless they are there and sound.

        `labels` gives each dimension's labels or size, unless a variable's values do.
        """
        assert self.recipe is not None, "only a workspace's stores can begin"
        coordinates = {
            name: Variable((name,), name, _label_dtype(values), values=values)
            for name, values in labels.items()
            if not isinstance(values, int)
        }
        variables = {**coordinates, **variables}
        if not self.has_begun:
            plan = Manifest(
                **asdict(self.recipe),
                attributes={"code": of_code(), **(attributes or {})},
                arrays=list(variables),
                fingerprint=self.recipe.fingerprint,
                upstream=list(self._upstream),
                layout=dict(layout or {}),
                steps={SETUP: 1},
            )
            self._keep(plan)
        if self.check(SETUP, 0) == []:
            return
        sizes = {
            name: size if isinstance(size, int) else len(size) for name, size in labels.items()
        }
        for variable in variables.values():
            sizes = dict(zip(variable.dims, np.shape(variable.values), strict=False)) | sizes
        writer = Store(self.location)
        # As a group, the private folder is passed over by Zarr readers without a warning.
        writer._write_file(f"{PRIVATE}/{MARKER}", _group({}))
        for name, variable in variables.items():
            writer._create(name, variable, sizes)
        writer.write_record(SETUP, 0, {})

    def seal(self) -> None:
        """Declare the store finished."""
        if not self.is_sealed:
            clear_partial_files(self.location)  # Of units that were killed
            files.write(self.path(MARKER), self._marker())

    def _marker(self) -> bytes:
        shown = ("kind", "format_version", "package_version", "fingerprint", "settings", "inputs")
        provenance = {name: getattr(self.plan, name) for name in shown}
        return _group({"software": "detrem-dask", **provenance, **self.plan.attributes})

    # Arrays

    def _create(self, name: str, variable: Variable, sizes: Mapping[str, int]) -> None:
        from detrem_dask.engine.storage.zarr_format import array_metadata

        shape = tuple(sizes[dim] for dim in variable.dims)
        chunks = (min(sizes[dim], variable.chunks.get(dim, sizes[dim])) for dim in variable.dims)
        dtype = np.dtype(object if variable.dtype == "str" else variable.dtype)
        grid = Grid(
            shape,
            tuple(max(1, size) for size in chunks),
            dtype,
            variable.compressed,
            variable.dims,
            variable.description,
        )
        metadata = array_metadata(grid)
        self._write_file(f"{name}/{MARKER}", metadata)
        self._grids[name] = grid
        if variable.values is not None:
            self.write(name, ..., variable.values)

    def grid(self, name: str) -> Grid:
        if name not in self._grids:
            try:
                self._grids[name] = Grid.of(files.read(self.path(name, MARKER)) or b"")
            except (ValueError, KeyError, TypeError) as error:
                raise DamagedStoreError(f"{self.path(name)} does not open. {REPAIR}") from error
        return self._grids[name]

    def shape(self, name: str) -> tuple[int, ...]:
        return self.grid(name).shape

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        grid = self.grid(name)
        positions = grid.positions(index)
        selection = np.empty([axis.size for axis in positions], grid.dtype)

        def fill(piece: Piece) -> None:
            location = self.path(_chunk_key(name, piece.position))
            chunk = grid.decode(verified(files.read(location), location))
            selection[piece.in_selection] = chunk[piece.in_chunk]

        files.for_each(self.location, fill, grid.pieces(positions))
        return selection.reshape([len(axis) for axis in positions if axis.ndim])

    def write(self, name: str, index: Any, values: Any) -> None:
        """Write whole chunks. No two units may write the same one."""
        grid = self.grid(name)
        positions = grid.positions(index)
        values = np.asarray(values, object if grid.dtype == object else None)
        values = np.broadcast_to(values, [len(axis) for axis in positions if axis.ndim])
        selection = values.reshape([axis.size for axis in positions])

        def put(piece: Piece) -> None:
            self.write_chunk(name, piece.position, grid.whole_chunk(piece, selection))

        files.for_each(self.location, put, grid.pieces(positions))

    def write_chunk(self, name: str, position: Sequence[int], encoded: bytes) -> None:
        """Write what `chunks.encode` made, at its position in the grid of chunks."""
        self._write_file(_chunk_key(name, position), encoded)

    def _write_file(self, key: str, content: bytes | memoryview) -> None:
        files.write(self.path(key), content)
        self._written[key] = checksum(content)

    def save(self, step: str, unit: int, values: np.ndarray) -> None:
        """Keep the current unit's private array, whose shape the plan need not know."""
        content = io.BytesIO()
        np.save(content, values, allow_pickle=False)
        self._write_file(f"{PRIVATE}/{step}/{unit}.npy", content.getbuffer())

    def load(self, step: str, unit: int) -> np.ndarray:
        """The array that a finished unit saved."""
        key = f"{PRIVATE}/{step}/{unit}.npy"
        content = files.read(self.path(key))
        if content is None or checksum(content) != self.record(step, unit)["files"][key]:
            raise DamagedStoreError(f"{self.path(key)} is missing or damaged. {REPAIR}")
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))

    # Completion records

    def _record_path(self, step: str, unit: int | str = "") -> str:
        return self.path(PRIVATE, "records", step, str(unit))

    def write_record(self, step: str, unit: int, result: Mapping[str, Any]) -> None:
        """Record as one finished unit all that this object has written."""
        content = {"files": dict(sorted(self._written.items())), "result": dict(result)}
        records.write(self._record_path(step, unit), content)

    def record(self, step: str, unit: int) -> dict[str, Any]:
        record = records.read(self._record_path(step, unit))
        if record is None:
            path = self._record_path(step, unit)
            raise DamagedStoreError(f"The record {path} is missing or damaged. {REPAIR}")
        return record

    def results(self, step: str) -> list[dict[str, Any]]:
        return [self.record(step, unit)["result"] for unit in range(self.plan.steps[step])]

    def recorded(self, step: str) -> list[int]:
        return sorted(int(name) for name in files.names(self._record_path(step)) if name.isdigit())

    def check(self, step: str, unit: int) -> list[str]:
        """What is missing or damaged of one unit."""
        record = records.read(self._record_path(step, unit))
        if record is None:
            return [f"missing or damaged: {PRIVATE}/records/{step}/{unit}"]
        faults = []
        for key, expected in record["files"].items():
            content = files.read(self.path(key))
            if content is None or checksum(content) != expected:
                faults.append(f"{'missing' if content is None else 'damaged'}: {key}")
        return faults


def is_ours(location: str) -> bool:
    """Whether a store of ours, finished or not, is there. A copy saved by xarray is not one."""
    signs = (files.join(location, PRIVATE, name) for name in ("plan.json", "records/setup"))
    return not is_on_the_web(location) and any(map(files.exists, signs))


def _group(attributes: Mapping[str, Any]) -> bytes:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(metadata, indent=2).encode()


def _label_dtype(labels: Sequence[Any] | np.ndarray) -> str:
    is_numeric = isinstance(labels, np.ndarray) and labels.dtype.kind in "iuf"
    return str(np.asarray(labels).dtype) if is_numeric else "str"


def _chunk_key(name: str, position: Sequence[int]) -> str:
    return "/".join([name, "c", *map(str, position)])
