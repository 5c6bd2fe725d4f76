"""`status`."""

from typing import TYPE_CHECKING, Any, cast

from detrem_dask.data.input_options import FolderInput
from detrem_dask.data.results import find_results, warn_of_other_proportions
from detrem_dask.engine.runner import Runner
from detrem_dask.engine.storage import Arrays, Store, files
from detrem_dask.engine.storage.chunks import REPAIR
from detrem_dask.engine.storage.store import MARKER, SETUP
from detrem_dask.engine.storage.workspace import (
    WORK,
    is_unfinished,
    result_stores,
    table_faults,
    work_stores,
)
from detrem_dask.engine.threads import Threads
from detrem_dask.errors import DamagedStoreError, InputError, RunError

if TYPE_CHECKING:
    from detrem_dask.data.held import HeldArrays

_FAULTS_SHOWN = 20


def status(options: FolderInput) -> None:
    """Print every store's state, and raise unless all is finished and intact."""
    if not isinstance(options.folder, str) or not _is_a_folder(options.folder):
        return _show_held(options.folder)
    location = files.resolve(options.folder)
    results, work = result_stores(location), work_stores(location)
    is_open = is_unfinished(location)
    threads = Threads(None)
    runner, faults = Runner(threads, threads), 0
    for name, store in results.items():
        faults += _show(name or options.folder, store, runner, is_result=True)
    for name, store in work.items():
        if store.has_begun:
            faults += _show(f"{WORK}/{name}", store, runner, is_result=False)
    if tables := [] if is_open else table_faults(location):
        print(*tables, "With --overwrite, the command replaces a changed table.", sep="\n")
        faults += len(tables)
    if faults:
        raise DamagedStoreError(
            f"{options.folder} has {faults:,} missing or damaged files. {REPAIR}"
        )
    if is_open or not results or not all(store.is_sealed for store in results.values()):
        raise RunError(
            f"{options.folder} is not finished. Unless its command is still running, run it again."
        )
    warn_of_other_proportions(location)
    return print("Finished, and every chunk is intact.")


def _is_a_folder(named: str) -> bool:
    location = files.resolve(named)
    return bool(result_stores(location) or work_stores(location) or is_unfinished(location))


def _show_held(source: Any) -> None:
    """A Dataset has no records to check, but a lazy one raises as it is read."""
    if (results := find_results(source)) is None:
        name = source if isinstance(source, str) else f"This {type(source).__name__}"
        raise InputError(f"{name} holds nothing that detrem-dask wrote.")
    for kind, store in results.stores.items():
        print(f"{kind}: finished")
        _show_settings(store)
        for variable in cast("HeldArrays", store).dataset.data_vars.values():
            variable.isnull().any().compute()


def _show_settings(store: Arrays) -> None:
    print(f"  made by version {store.plan.package_version}")
    for setting, value in store.plan.settings.items():
        if value is not None:
            print(f"  {setting} = {value}")


def _show(name: str, store: Store, runner: Runner, *, is_result: bool) -> int:
    """Returns the number of faults."""
    if not store.has_begun:
        print(f"{name}: its plan is missing or damaged")
        return 1
    steps = {step: total for step, total in store.plan.steps.items() if step != SETUP}
    progress = [f"{step} {len(store.recorded(step)):,} of {n:,}" for step, n in steps.items()]
    print(f"{name}: {', '.join(['finished' if store.is_sealed else 'unfinished', *progress])}")
    if is_result:
        _show_settings(store)
    faults = runner.faults(store)
    if not store.is_sealed and files.exists(store.path(MARKER)):
        faults.append(f"damaged: {MARKER}")
    for fault in faults[:_FAULTS_SHOWN]:
        print(f"  {fault}")
    if len(faults) > _FAULTS_SHOWN:
        print(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    return len(faults)
