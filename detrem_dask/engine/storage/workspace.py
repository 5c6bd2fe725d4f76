"""An output folder: where stages keep their work, and how finished results take their place.

A result is built under `detrem-work/` and moved into the folder when it is whole, marker last.
A journal entry lets the next run finish a move that was interrupted.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

from detrem_dask.engine.storage import files, leftovers, lock, records
from detrem_dask.engine.storage.chunks import checksum
from detrem_dask.engine.storage.fingerprints import Recipe, of_code
from detrem_dask.engine.storage.outputs import require_free
from detrem_dask.engine.storage.store import MARKER, PRIVATE, Store, is_ours
from detrem_dask.errors import InputError

logger = logging.getLogger(__name__)

WORK = "detrem-work"
# Flags of this name, alone or before a result's, mark a command that has not ended.
_UNFINISHED = "unfinished"
_REPORT = "report.html"  # It shows every result.
_DERIVED = {"network.zarr": "modules.tsv"}
_JOURNAL = "moving.json"
_TABLES = "tables.json"  # The checksum of each table that was written beside a result


@dataclass
class _Result:
    name: str
    store: Store
    tables: Mapping[str, bytes] = field(default_factory=dict)


class Workspace:
    """The folder that one command has locked. It is `out`, but a dry run's is in memory."""

    def __init__(
        self, location: str, out: str, overwrite: bool, confirm_lock: lock.Confirm
    ) -> None:
        self.location = location
        self._out = out
        self._flags: dict[str, bool] = {}  # Whether an earlier run left each
        self.work = files.join(location, WORK)
        self._overwrite = overwrite
        self._confirm_lock = confirm_lock
        self._used: list[str] = []
        self._kinds: set[str] = set()
        self._names: dict[str, str] = {}
        self._waiting: list[_Result] = []

    def intermediate(self, recipe: Recipe) -> Store:
        """The store of a stage whose output only later stages read."""
        store = self._in_work(recipe)
        if (name := store.location.rpartition("/")[2]) not in self._used:
            self._used.append(name)
        return store

    def rest_on(self, store: Store) -> None:
        """Count the work behind a finished store as used, as if it had just been done."""
        self._used += [name for name in store.plan.upstream if name not in self._used]

    @contextlib.contextmanager
    def transient(self) -> Iterator[None]:
        """The stores that are first asked for within this block go when it ends well."""
        lasting, self._used = self._used, list(self._used)
        yield
        for name in self._used[len(lasting) :]:
            discard(Store(files.join(self.work, name)))
        self._used = lasting

    def result(self, recipe: Recipe, name: str, tables: tuple[str, ...] = ()) -> Store:
        """The store to build or repair for the result `name`; "" is the folder itself.

        Refuses at once if the result, or one of the `tables` beside it, may not be replaced.
        """
        self._require_replaceable(Store(files.join(self._out, name)), recipe, tables)
        self._raise_flag(f"{_UNFINISHED} {name}")
        self._kinds.add(recipe.kind)
        store = Store(files.join(self.location, name), recipe)
        if not store.has_begun or store.fingerprint != recipe.fingerprint:
            store = self._in_work(recipe)
        self._names[store.location] = name
        return store

    def work_behind(self, store: Store) -> list[Store]:
        """The intermediate stores that a result came from, as far as they are still here."""
        work = work_stores(self.location)
        return [work[name] for name in store.plan.upstream if name in work]

    def publish(self, store: Store, tables: Mapping[str, bytes] | None = None) -> Store:
        """Put a sealed result, and the tables made from it, in place. Returns where to read it.

        A result that replaces another waits for the end of the command, so that a folder never
        holds new proportions beside an old network for long.
        """
        result = _Result(self._names[store.location], store, tables or {})
        destination = files.join(self.location, result.name)
        if store.location != destination and is_ours(destination):
            self._waiting.append(result)
            return store
        self._place(result)
        return Store(destination)

    def _in_work(self, recipe: Recipe) -> Store:
        self._kinds.add(recipe.kind)
        name = f"{recipe.kind}-{recipe.fingerprint[:16]}"
        store = Store(files.join(self.work, name), recipe, self._used)
        if not store.has_begun:
            files.remove(store.location)  # Without its plan, a store's chunk sizes are unknown.
        return store

    def _raise_flag(self, name: str) -> None:
        flag = files.join(self.work, name.strip())
        self._flags.setdefault(flag, files.exists(flag))
        files.write(flag, b"")

    def _lower_flags(self, *, earlier_too: bool) -> None:
        for flag, is_earlier in self._flags.items():
            if earlier_too or not is_earlier:
                files.remove(flag)

    def _require_replaceable(self, present: Store, recipe: Recipe, tables: tuple[str, ...]) -> None:
        found = asdict(present.plan) if present.has_begun else present.attributes
        if not found and not is_ours(present.location):
            self._refuse_foreign(present.location, tables)
        elif found.get("kind", recipe.kind) != recipe.kind:
            raise InputError(f"{present.location} holds a {found['kind']}. Choose another --out.")
        elif found.get("fingerprint") != recipe.fingerprint and not self._overwrite:
            raise InputError(
                f"{present.location} holds a result that differs in {_difference(found, recipe)}. "
                "Pass --overwrite to replace it, or choose another --out."
            )

    def _refuse_foreign(self, destination: str, tables: tuple[str, ...]) -> None:
        if set(files.names(destination)) - {WORK} or files.read(destination) is not None:
            raise InputError(
                f"{destination} holds files that detrem-dask did not write. Choose another --out."
            )
        for name in tables:
            require_free(files.join(self._out, name), overwrite=self._overwrite)

    def _place(self, result: _Result) -> None:
        self._confirm_lock()
        destination = Store(files.join(self.location, result.name))
        if result.store.location != destination.location:
            arrays = result.store.plan.arrays
            replaced = destination.plan.arrays if destination.has_begun else []
            move = {
                "source": result.store.location.rpartition("/")[2],
                "name": result.name,
                "remove": sorted({*arrays, *replaced}),
                "tables": list(result.tables),
                "move": arrays,
            }
            records.write(files.join(self.work, _JOURNAL), move)
            self._finish_move()
        written = records.read(files.join(self.work, _TABLES)) or {}
        for name, content in result.tables.items():
            table = files.join(self.location, name)
            if self._overwrite or not (found := files.read(table)):
                files.write(table, content)
            elif found != content:
                logger.warning("%s has been changed. --overwrite writes it anew.", table)
            written[name] = [result.name, checksum(content)]
        if result.tables:
            records.write(files.join(self.work, _TABLES), written)

    def _finish_move(self) -> None:
        journal = files.join(self.work, _JOURNAL)
        move = records.read(journal)
        if move is None:
            return
        source = files.join(self.work, move["source"])
        destination = files.join(self.location, move["name"])
        if "remove" in move:
            for name in move["tables"]:
                files.remove(files.join(self.location, name))
            written = records.read(files.join(self.work, _TABLES)) or {}
            if any(owner == move["name"] for owner, _ in written.values()):
                others = {name: of for name, of in written.items() if of[0] != move["name"]}
                records.write(files.join(self.work, _TABLES), others)
            for name in (MARKER, *move.pop("remove"), PRIVATE):
                files.remove(files.join(destination, name))
            records.write(journal, move)
        for name in (PRIVATE, *move["move"], MARKER):
            files.move(files.join(source, name), files.join(destination, name))
        files.remove(source)
        files.remove(journal)

    def _finish(self) -> None:
        for result in self._waiting:
            self._place(result)
        stale = {_REPORT, *(_DERIVED[r.name] for r in self._waiting if r.name in _DERIVED)}
        if self._waiting and (old := sorted(stale & set(files.names(self.location)))):
            logger.warning(
                f"These files show the result that was replaced: {', '.join(old)}. Write them anew."
            )
        self._remove_superseded()

    def _remove_superseded(self) -> None:
        """Remove work of the kinds that this command made, unless something still rests on it."""
        work = work_stores(self.location)
        stale = {
            name
            for name in work
            if name.rpartition("-")[0] in self._kinds and name not in self._used
        }
        kept = [store for name, store in work.items() if name not in stale]
        for store in (*kept, *result_stores(self.location).values()):
            stale -= set(store.plan.upstream if store.has_begun else ())
        for name in stale:
            discard(work[name])


def result_stores(location: str) -> dict[str, Store]:
    """The stores of ours that a folder is, or holds, by name."""
    names = ["", *(name for name in files.names(location) if name.endswith(".zarr"))]
    stores = {name: Store(files.join(location, name)) for name in names}
    return {name: store for name, store in stores.items() if is_ours(store.location)}


def table_faults(location: str) -> list[str]:
    """The tables beside a folder's results that are no longer as they were written."""
    faults = []
    for name, (result, expected) in (
        records.read(files.join(location, WORK, _TABLES)) or {}
    ).items():
        content = files.read(files.join(location, name))
        if is_ours(files.join(location, result)) and checksum(content or b"") != expected:
            faults.append(f"{'changed' if content else 'missing or empty'}: {name}")
    return faults


def is_unfinished(location: str) -> bool:
    """Whether a command began in a folder, and has not ended."""
    return any(name.startswith(_UNFINISHED) for name in files.names(files.join(location, WORK)))


def discard(store: Store) -> None:
    """The marker goes first, so that half a store is never taken for a whole one."""
    files.remove(store.path(MARKER))
    files.remove(store.location)


def work_stores(location: str) -> dict[str, Store]:
    work = files.join(location, WORK)
    names = (name for name in files.names(work) if len(name.rpartition("-")[2]) == 16)
    return {name: Store(files.join(work, name)) for name in names}


@contextlib.contextmanager
def open_workspace(folder: str, out: str, *, overwrite: bool) -> Iterator[Workspace]:
    """Lock a folder for one command. Results are in place when the block ends."""
    location = files.resolve(folder)
    work = files.join(location, WORK)
    is_new = not files.exists(location)
    try:
        with lock.hold(files.join(work, "lock"), folder) as confirm_lock:
            workspace = Workspace(location, out, overwrite, confirm_lock)
            workspace._raise_flag(_UNFINISHED)
            for parent in (location, work):
                leftovers.clear_abandoned(parent)
            try:
                workspace._finish_move()
                yield workspace
            except InputError:
                workspace._lower_flags(earlier_too=False)
                raise
            workspace._finish()
            workspace._lower_flags(earlier_too=True)
    finally:
        files.remove_if_empty(work)
        if is_new:
            files.remove_if_empty(location)


def _difference(found: Mapping, recipe: Recipe) -> str:
    if found.get("attributes", found).get("code") != of_code():
        return "the version of detrem-dask"
    before = {**found.get("settings", {}), **found.get("inputs", {})}
    now = {**recipe.settings, **recipe.inputs}
    changed = [name for name, value in now.items() if _plain(before.get(name)) != _plain(value)]
    return ", ".join(changed) or "its options"


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
