"""One Zarr store: its plan, arrays, completion records and commit marker.

zarr.json                      the marker, written last: without it nothing opens the store
<array>/                       Zarr arrays
_work/plan.json                recipe, layout, and the number of units in each step
_work/records/<step>/<unit>    the files that a unit wrote, their checksums, and its result
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from detrem_dask.engine.storage import files, records
from detrem_dask.engine.storage.chunks import REPAIR, Grid, Piece, checksum, verified
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.errors import DamagedStoreError, InputError
from detrem_dask.version import __version__

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
MARKER = "zarr.json"
PRIVATE = "_work"
SETUP = "setup"


@dataclass(frozen=True)
class Variable:
    """An array of a store. Units fill it, unless `values` is given."""

    dims: tuple[str, ...]
    description: str
    dtype: str = "float64"
    chunks: Mapping[str, int] = field(default_factory=dict)  # Other dimensions are whole.
    values: Any = None
    compressed: bool = True


class Store:
    """A store at a location. Cheap to make and to send to a worker."""

    def __init__(
        self, location: str, recipe: Recipe | None = None, upstream: Sequence[str] = ()
    ) -> None:
        self.location = location
        self._recipe = recipe
        self._upstream = upstream  # May still grow until the store begins
        self._grids: dict[str, Grid] = {}
        self._written: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    def path(self, *parts: str) -> str:
        return files.join(self.location, *parts)

    # The plan and the marker

    @cached_property
    def plan(self) -> dict[str, Any]:
        """Empty if the store has not begun."""
        return records.read(self.path(PRIVATE, "plan.json")) or {}

    @property
    def layout(self) -> dict[str, Any]:
        """Chunk and tile sizes and the like, as the first plan fixed them."""
        return dict(self.plan.get("layout", {}))

    @property
    def fingerprint(self) -> str:
        return str(self.plan["fingerprint"])

    @property
    def facts(self) -> dict[str, Any]:
        """The attributes that the plan gave, finished or not."""
        return dict(self.plan["attributes"])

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
        return bool(self.plan) and files.read(self.path(MARKER)) == self._marker()

    def begin(
        self,
        *,
        labels: Mapping[str, Sequence[Any] | np.ndarray | int],
        variables: Mapping[str, Variable],
        steps: Mapping[str, int],
        layout: Mapping[str, Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the plan and the arrays' metadata, unless they are there and sound.

        `labels` gives each dimension's labels or size, unless values do. `steps` counts the units.
        """
        assert self._recipe is not None, "only a workspace's stores can begin"
        coordinates = {
            name: Variable((name,), name, _label_dtype(values), values=values)
            for name, values in labels.items()
            if not isinstance(values, int)
        }
        variables = {**coordinates, **variables}
        if not self.plan:
            plan = {
                "format_version": FORMAT_VERSION,
                "package_version": __version__,
                "fingerprint": self._recipe.fingerprint,
                **asdict(self._recipe),
                "attributes": dict(attributes or {}),
                "upstream": list(self._upstream),
                "layout": dict(layout or {}),
                "arrays": list(variables),
                "steps": {SETUP: 1, **steps},
            }
            records.write(self.path(PRIVATE, "plan.json"), plan)
            del self.plan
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
            files.write(self.path(MARKER), self._marker())

    def _marker(self) -> bytes:
        shown = ("kind", "format_version", "package_version", "fingerprint", "settings", "inputs")
        provenance = {name: self.plan[name] for name in shown}
        return _group({"software": "detrem-dask", **provenance, **self.plan["attributes"]})

    # Arrays

    def _create(self, name: str, variable: Variable, sizes: Mapping[str, int]) -> None:
        from detrem_dask.engine.storage.zarr_format import array_metadata

        shape = tuple(sizes[dim] for dim in variable.dims)
        chunks = (min(sizes[dim], variable.chunks.get(dim, sizes[dim])) for dim in variable.dims)
        dtype = np.dtype(object if variable.dtype == "str" else variable.dtype)
        grid = Grid(shape, tuple(max(1, size) for size in chunks), dtype, variable.compressed)
        metadata = array_metadata(grid, variable.dims, variable.description)
        self._write_file(f"{name}/{MARKER}", metadata)
        self._grids[name] = grid
        if variable.values is not None:
            self.write(name, ..., variable.values)

    def _grid(self, name: str) -> Grid:
        if name not in self._grids:
            try:
                self._grids[name] = Grid.of(files.read(self.path(name, MARKER)) or b"")
            except (ValueError, KeyError, TypeError) as error:
                raise DamagedStoreError(f"{self.path(name)} does not open. {REPAIR}") from error
        return self._grids[name]

    def shape(self, name: str) -> tuple[int, ...]:
        return self._grid(name).shape

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        """Read a selection. Each axis takes an integer, a slice or an array of positions."""
        grid = self._grid(name)
        positions = grid.positions(index)
        selection = np.empty([axis.size for axis in positions], grid.dtype)

        def fill(piece: Piece) -> None:
            location = self.path(_chunk_key(name, piece.position))
            chunk = grid.decode(verified(files.read(location), location))
            selection[piece.in_selection] = chunk[piece.in_chunk]

        files.for_each(self.location, fill, grid.pieces(positions))
        return selection.reshape([len(axis) for axis in positions if axis.ndim])

    def labels(self, name: str) -> list[str]:
        return list(self.read(name).tolist())

    def write(self, name: str, index: Any, values: Any) -> None:
        """Write whole chunks. No two units may write the same one."""
        grid = self._grid(name)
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

    def dataset(self) -> "xr.Dataset":
        """The finished store, read lazily. A lost or damaged chunk raises when it is read."""
        from detrem_dask.engine.storage.zarr_format import open_dataset

        return open_dataset(self.location)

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
        return [self.record(step, unit)["result"] for unit in range(self.plan["steps"][step])]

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
    """Whether a store of ours, finished or not, is at a location."""
    signs = (files.join(location, PRIVATE, name) for name in ("plan.json", "records/setup"))
    return any(map(files.exists, signs)) or bool(Store(location).attributes)


def open_finished(location: str, kind: str | None = None) -> Store:
    """Open a store that a user names, or say why it will not do."""
    store = Store(files.resolve(location))
    found = store.attributes
    if not found:
        if not is_ours(store.location):
            raise InputError(f"{location} is not a {kind or 'detrem-dask'} store.")
        raise InputError(f"{location} is not finished. Run the command that began it again.")
    if kind and found.get("kind") != kind:
        raise InputError(f"{location} is a {found.get('kind')} store, but a {kind} is needed here.")
    if found.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{location} has format version {found['format_version']}, and this release reads up "
            f"to version {FORMAT_VERSION}. Upgrade detrem-dask."
        )
    if not store.is_sealed:
        raise DamagedStoreError(f"The plan or the marker of {location} is damaged. {REPAIR}")
    return store


def open_result(location: str, kind: str) -> Store:
    """Open the result `<kind>.zarr`, given either itself or the folder that holds it."""
    folder = files.resolve(location)
    if is_ours(folder):
        return open_finished(location, kind)
    if not is_ours(files.join(folder, f"{kind}.zarr")):
        raise InputError(f"{location} holds no finished {kind}. `detrem-dask status` tells more.")
    return open_finished(files.join(folder, f"{kind}.zarr"), kind)


def _group(attributes: Mapping[str, Any]) -> bytes:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(metadata, indent=2).encode()


def _label_dtype(labels: Sequence[Any] | np.ndarray) -> str:
    is_numeric = isinstance(labels, np.ndarray) and labels.dtype.kind in "iuf"
    return str(np.asarray(labels).dtype) if is_numeric else "str"


def _chunk_key(name: str, position: Sequence[int]) -> str:
    return "/".join([name, "c", *map(str, position)])
