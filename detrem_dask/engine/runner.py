"""The one runner of every stage's units: resume, repair, completion records and progress."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from detrem_dask.engine import blas, progress
from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.engine.resources import Capacity
from detrem_dask.engine.storage.store import Store
from detrem_dask.engine.threads import Threads
from detrem_dask.errors import RunError

logger = logging.getLogger(__name__)

# Called as `unit(store, index)`: writes whole chunks, may return a small result for its record,
# and is safe to repeat. Bind other arguments with functools.partial.
Unit = Callable[[Store, int], Mapping[str, Any] | None]


class Scheduler(Protocol):
    description: str

    @property
    def capacity(self) -> Capacity: ...

    def map(
        self, task: Callable[[int], Any], units: Sequence[int], done: Callable[[int, Any], None]
    ) -> None: ...

    def close(self) -> None: ...


class Runner:
    """A dry run plans for `scheduler`, and runs its quick stages on the `driver`."""

    def __init__(self, scheduler: Scheduler, driver: Threads, dry_run: bool = False) -> None:
        self.scheduler = scheduler
        self._driver = driver
        self.dry_run = dry_run

    @property
    def capacity(self) -> Capacity:
        return self.scheduler.capacity

    def run(self, store: Store, step: str, unit: Unit, label: str, *, here: bool = False) -> None:
        """Run the units of a step that are missing or damaged.

        `here` keeps them in this process, for units that read users' files or are tiny.
        """
        total = store.plan["steps"][step]
        scheduler = self._driver if here or self.dry_run else self.scheduler
        recorded = store.recorded(step)
        damaged = self._faults(store, step, recorded, scheduler)
        missing = sorted(set(range(total)) - set(recorded) | set(damaged))
        if damaged:
            logger.warning("%s: repairing %d damaged of %d units", label, len(damaged), total)
        elif recorded and missing:
            logger.info("%s: resuming, with %d of %d units done", label, len(recorded), total)
        if missing:
            with progress.track(label, len(missing)) as advance:
                task = partial(_run_unit, unit, store.location, step)
                scheduler.map(task, missing, lambda *_: advance())

    def faults(self, store: Store) -> list[str]:
        """Every recorded file of a store that is missing or damaged."""
        found = []
        for step, total in store.plan["steps"].items():
            units = range(total) if store.is_sealed else store.recorded(step)
            for faults in self._faults(store, step, units, self._driver).values():
                found += faults
        return sorted(found)

    def is_whole(self, store: Store) -> bool:
        return store.is_sealed and not self.faults(store)

    def _faults(
        self, store: Store, step: str, units: Sequence[int], scheduler: Scheduler
    ) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        if units:
            with progress.track(f"Checking {store.plan['kind']}", len(units)) as advance:

                def note(index: int, faults: list[str]) -> None:
                    if faults:
                        found[index] = faults
                    advance()

                scheduler.map(partial(_check_unit, store.location, step), units, note)
        return found


def _visible(location: str) -> Store:
    store = Store(location)
    if not store.plan:
        raise RunError(
            f"A worker cannot read {location}. --out must be on storage that all workers share."
        )
    return store


def _run_unit(unit: Unit, location: str, step: str, index: int) -> None:
    store = _visible(location)
    with blas.single_threaded():
        result = unit(store, index)
    store.write_record(step, index, result or {})


def _check_unit(location: str, step: str, index: int) -> list[str]:
    return _visible(location).check(step, index)


def _has_active_client() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_client()
    except ValueError:
        return False
    return True


def _choose_scheduler(options: ComputeOptions, shared_folder: str) -> Scheduler:
    if not (options.scheduler or options.cluster or options.workers or _has_active_client()):
        return Threads(options.memory_limit)
    from detrem_dask.engine import clusters

    if options.scheduler:
        return clusters.RunningCluster(options.scheduler, options.memory_limit)
    if options.cluster:
        return clusters.BatchCluster(options.cluster, options, shared_folder)
    if options.workers:
        return clusters.LocalProcesses(options.workers, options.memory_limit)
    return clusters.Cluster(options.memory_limit)


@contextlib.contextmanager
def open_runner(options: ComputeOptions, shared_folder: str) -> Iterator[Runner]:
    """`shared_folder` is one that batch jobs can read."""
    scheduler = _choose_scheduler(options, shared_folder)
    try:
        yield Runner(scheduler, Threads(options.memory_limit, options.workers), options.dry_run)
    finally:
        scheduler.close()
