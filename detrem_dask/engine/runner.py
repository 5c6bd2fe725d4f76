"""The one runner of every stage's units: resume, repair, completion records and progress."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine import blas, progress
from detrem_dask.engine.resources import Capacity
from detrem_dask.engine.storage.fingerprints import of_code
from detrem_dask.engine.storage.store import Store
from detrem_dask.engine.threads import Batch, Threads
from detrem_dask.errors import RunError

logger = logging.getLogger(__name__)

# NFS remembers for up to a minute that a file was missing.
VISIBLE_WITHIN_SECONDS = 90.0

# Called as `unit(store, index)`: writes whole chunks, may return a small result for its record,
# and is safe to repeat. Bind other arguments with functools.partial.
Unit = Callable[[Store, int], Mapping[str, Any] | None]


class Scheduler(Protocol):
    description: str
    is_elsewhere: bool  # Whether its workers may be on other machines

    @property
    def capacity(self) -> Capacity: ...

    def map(self, batch: Batch, done: Callable[[int, Any], None]) -> None:
        """Call `done` with each unit and its result."""

    def close(self) -> None: ...


class Runner:
    """Units that must stay in this process run on the `driver`."""

    def __init__(self, scheduler: Scheduler, driver: Threads) -> None:
        self.scheduler = scheduler
        self._driver = driver

    @property
    def capacity(self) -> Capacity:
        return self.scheduler.capacity

    @property
    def driver_memory(self) -> int:
        return self._driver.capacity.memory

    def run(
        self, store: Store, step: str, unit: Unit, label: str, memory: float, *, here: bool
    ) -> None:
        """Run the units of a step that are missing or damaged."""
        total, recorded = store.plan.steps[step], store.recorded(step)
        damaged = self._faults(store, step, recorded, here=here)
        missing = sorted(set(range(total)) - set(recorded) | set(damaged))
        if damaged:
            logger.warning("%s: repairing %d damaged of %d units", label, len(damaged), total)
        elif recorded and missing:
            logger.info("%s: resuming, with %d of %d units done", label, len(recorded), total)
        task = partial(_run_unit, of_code(), unit, store.location, step)
        self.map(Batch(f"{store.plan.kind}-{step}", task, missing, memory), label, here=here)
        if missing and not here and self.scheduler.is_elsewhere:
            _await_files(store, step, {*missing} - {*store.recorded(step)} | {*damaged})

    def map(self, batch: Batch, label: str, *, here: bool = False) -> dict[int, Any]:
        """Each unit's result, with progress shown under `label`. Nothing is recorded."""
        results: dict[int, Any] = {}
        if batch.units:
            with progress.track(label, len(batch.units)) as advance:

                def keep(index: int, result: Any) -> None:
                    results[index] = result
                    advance()

                (self._driver if here else self.scheduler).map(batch, keep)
        return results

    def faults(self, store: Store) -> list[str]:
        """Every recorded file of a store that is missing or damaged."""
        found = []
        for step, total in store.plan.steps.items():
            units = range(total) if store.is_sealed else store.recorded(step)
            for faults in self._faults(store, step, units, here=True).values():
                found += faults
        return sorted(found)

    def is_whole(self, store: Store) -> bool:
        return store.is_sealed and not self.faults(store)

    def _faults(
        self, store: Store, step: str, units: Sequence[int], *, here: bool
    ) -> dict[int, list[str]]:
        batch = Batch(f"check-{step}", partial(_check_unit, store.location, step), units)
        checked = self.map(batch, f"Checking {store.plan.kind}", here=here)
        return {index: faults for index, faults in checked.items() if faults}


def _visible(location: str) -> Store:
    store = Store(location)
    if not store.has_begun:
        raise RunError(
            f"A worker cannot read {location}. --out must be on storage that all workers share."
        )
    return store


def _await_files(store: Store, step: str, units: set[int]) -> None:
    """What workers wrote may reach this machine's view of a shared folder late."""
    deadline = time.monotonic() + VISIBLE_WITHIN_SECONDS
    while units := {unit for unit in units if store.check(step, unit)}:
        if time.monotonic() > deadline:
            raise RunError(
                f"What the workers wrote to {store.location} cannot be seen from here. --out must "
                "be on storage that all machines share."
            )
        time.sleep(0.2)


def _run_unit(code: str, unit: Unit, location: str, step: str, index: int) -> None:
    if code != of_code():
        raise RunError(
            "A worker has another version of detrem-dask. Install the same one on every machine, "
            "and restart the workers."
        )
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
    from detrem_dask.engine import batch_cluster, clusters

    if options.scheduler:
        return clusters.RunningCluster(options.scheduler, options.memory_limit)
    if options.cluster:
        return batch_cluster.BatchCluster(options.cluster, options, shared_folder)
    if options.workers:
        return clusters.LocalProcesses(options.workers, options.memory_limit)
    return clusters.Cluster(options.memory_limit)


@contextlib.contextmanager
def open_runner(options: ComputeOptions, shared_folder: str) -> Iterator[Runner]:
    """`shared_folder` is one that batch jobs can read."""
    scheduler = _choose_scheduler(options, shared_folder)
    try:
        yield Runner(scheduler, Threads(options.memory_limit, options.workers))
    finally:
        scheduler.close()
