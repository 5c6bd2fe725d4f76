"""`status`."""

from detrem_dask.data.folder import warn_of_other_proportions
from detrem_dask.engine.runner import Runner
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.chunks import REPAIR
from detrem_dask.engine.storage.store import MARKER, SETUP, Store
from detrem_dask.engine.storage.workspace import WORK, is_unfinished, result_stores, work_stores
from detrem_dask.engine.threads import Threads
from detrem_dask.errors import DamagedStoreError, InputError, RunError
from detrem_dask.networks.query.edge_options import FolderInput

_FAULTS_SHOWN = 20


def status(options: FolderInput) -> None:
    """Print every store's state, and raise unless all is finished and intact."""
    location = files.resolve(options.folder)
    results, work = result_stores(location), work_stores(location)
    is_open = is_unfinished(location)
    if not (results or work or is_open):
        raise InputError(f"{options.folder} holds nothing that detrem-dask wrote.")
    threads = Threads(None)
    runner, faults = Runner(threads, threads), 0
    for name, store in results.items():
        faults += _show(name or options.folder, store, runner, is_result=True)
    for name, store in work.items():
        if store.plan:
            faults += _show(f"{WORK}/{name}", store, runner, is_result=False)
    if faults:
        raise DamagedStoreError(
            f"{options.folder} has {faults:,} missing or damaged files. {REPAIR}"
        )
    if is_open or not results or not all(store.is_sealed for store in results.values()):
        raise RunError(
            f"{options.folder} is not finished. Unless its command is still running, run it again."
        )
    warn_of_other_proportions(location)
    print("Finished, and every chunk is intact.")


def _show(name: str, store: Store, runner: Runner, *, is_result: bool) -> int:
    """Returns the number of faults."""
    if not store.plan:
        print(f"{name}: its plan is missing or damaged")
        return 1
    steps = {step: total for step, total in store.plan["steps"].items() if step != SETUP}
    progress = [f"{step} {len(store.recorded(step)):,} of {n:,}" for step, n in steps.items()]
    print(f"{name}: {', '.join(['finished' if store.is_sealed else 'unfinished', *progress])}")
    if is_result:
        settings = store.plan["settings"].items()
        print(f"  made by version {store.plan['package_version']}")
        for setting, value in settings:
            if value is not None:
                print(f"  {setting} = {value}")
    faults = runner.faults(store)
    if not store.is_sealed and files.exists(store.path(MARKER)):
        faults.append(f"damaged: {MARKER}")
    for fault in faults[:_FAULTS_SHOWN]:
        print(f"  {fault}")
    if len(faults) > _FAULTS_SHOWN:
        print(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    return len(faults)
