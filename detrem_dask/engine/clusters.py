"""Dask's distributed scheduler: local worker processes, or a running cluster."""

import contextlib
import itertools
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cached_property
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed.comm import CommClosedError

from detrem_dask.engine import resources, worker_setup
from detrem_dask.engine.threads import Batch
from detrem_dask.errors import InputError, RunError

logger = logging.getLogger(__name__)

# The scheduler never holds many more tasks than this.
_WINDOW = 2048
_RETRIES = 2
# While no unit ends, the workers are looked at this often, and a wait for them is shown.
_LOOK_SECONDS, _SHOW_SECONDS = 0.5, 60.0
PAUSED_SECONDS = 120.0
ANY_LOOPBACK_PORT = "127.0.0.1:0"
# For the workers that we start
WORKER_SETTINGS = {
    # Units hold no data to spill, so a worker that paused would never go on.
    **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
}
# Dask's default makes every large array a fresh mapping, to be faulted in again.
ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "MALLOC_MMAP_THRESHOLD_": 32 << 20,
    "MALLOC_ARENA_MAX": 2,
}


class Cluster:
    """Runs units through a Client, which is connected when first needed."""

    description = "the active Dask client"
    is_elsewhere = True

    def __init__(self, memory_limit: int | None) -> None:
        self._memory_limit = memory_limit
        self._opened = contextlib.ExitStack()
        self._units_done = 0
        self._shown = "", -_SHOW_SECONDS  # What was last said of a wait, and when
        self._last_able = time.monotonic()  # When not every worker was paused

    def _connect(self) -> distributed.Client:
        return distributed.get_client()

    @cached_property
    def client(self) -> distributed.Client:
        return self._connect()

    def _tend(self) -> str:
        """See that workers are on their way, and say how they stand."""
        return ""

    def _workers(self) -> list[dict[str, Any]]:
        """Shows a wait for the first, and raises if those that there are will never work."""
        workers = list(self.client.scheduler_info(n_workers=-1).get("workers", {}).values())
        if self.client.status != "running":
            raise RunError(f"The connection to {self.description} was lost.")
        state, now = self._tend(), time.monotonic()
        if not workers and (state != self._shown[0] or now - self._shown[1] > _SHOW_SECONDS):
            logger.info(f"Waiting for a worker to join {self.description}. {state}".strip())
            self._shown = state, now
        if {worker["status"] for worker in workers} != {"paused"}:
            self._last_able = now
        elif now - self._last_able > PAUSED_SECONDS:
            raise RunError(
                f"Every worker of {self.description} has paused for lack of memory. Restart them "
                "with more, or lower --memory-limit so that the units are smaller."
            )
        return workers

    @cached_property
    def capacity(self) -> resources.Capacity:
        """Plan for the worker that has the least memory for each of its threads."""
        while not (workers := self._workers()):
            time.sleep(_LOOK_SECONDS)
        offers = []
        for worker in workers:
            limits = list(filter(None, (worker["memory_limit"], self._memory_limit)))
            memory = min(limits, default=resources.available_memory())
            offers.append(resources.Capacity(len(workers), worker["nthreads"], memory))
        return min(offers, key=lambda offer: offer.task_bytes)

    def map(self, batch: Batch, done: Callable[[int, Any], None]) -> None:
        name, waiting = f"{batch.name}-{uuid.uuid4().hex}", iter(batch.units)
        running: dict[distributed.Future, int] = {}
        try:
            next_look = 0.0
            self._last_able = time.monotonic()
            finished = distributed.as_completed(
                loop=self.client.loop, with_results=True, raise_errors=True
            )
            while True:
                if len(running) < _WINDOW and (units := list(itertools.islice(waiting, _WINDOW))):
                    keys = [(name, unit) for unit in units]
                    futures = self.client.map(batch.task, units, key=keys, retries=_RETRIES)
                    running.update(zip(futures, units, strict=True))
                    finished.update(futures)
                if not running:
                    return
                if time.monotonic() > next_look:
                    self._workers()
                    next_look = time.monotonic() + _LOOK_SECONDS
                if not finished.has_ready():
                    time.sleep(0.005)
                    continue
                future, result = next(finished)
                if isinstance(result, CancelledError):
                    raise result
                self._units_done += 1
                done(running.pop(future), result)
                future.release()
        except distributed.KilledWorker as error:
            raise RunError(
                f"{error.allowed_failures + 1} workers died on the same unit, most likely for lack "
                "of memory. Raise --memory-limit, or lower --tile-size."
            ) from None
        except (CancelledError, CommClosedError) as error:
            raise RunError(f"The connection to {self.description} was lost.") from error
        finally:
            for future in running:
                future.release()

    def close(self) -> None:
        self._opened.close()

    def _client_of(self, target: Any = None, **options: Any) -> distributed.Client:
        client = distributed.Client(target, set_as_default=False, **options)
        self._opened.callback(client.close)
        return client


class RunningCluster(Cluster):
    """A scheduler that the user started. Dask's own configuration supplies TLS."""

    def __init__(self, scheduler: str, memory_limit: int | None) -> None:
        super().__init__(memory_limit)
        self._scheduler = scheduler
        self.description = f"the scheduler {scheduler}"

    def _connect(self) -> distributed.Client:
        is_file = Path(self._scheduler).is_file()
        if not is_file and ":" not in self._scheduler:
            raise InputError(f"--scheduler {self._scheduler} is neither a file nor an address.")
        try:
            if is_file:
                return self._client_of(scheduler_file=self._scheduler)
            return self._client_of(self._scheduler)
        except OSError as error:
            raise RunError(f"Cannot connect to {self.description}: {error}") from None
        except (ValueError, TypeError, KeyError, RuntimeError) as error:
            raise InputError(f"Cannot use {self.description}: {error}") from None


class LocalProcesses(Cluster):
    """Worker processes on loopback, which accept only this run's temporary TLS key."""

    description = "local worker processes"

    def __init__(self, workers: int, memory_limit: int | None) -> None:
        super().__init__(memory_limit)
        spare = resources.available_memory() - resources.PROCESS_BYTES
        if memory_limit and workers * memory_limit > spare:
            logger.warning(
                f"{workers} workers of {resources.size(memory_limit)} are more than the "
                f"{resources.size(spare)} available, so the plan uses less."
            )
        memory = min(memory_limit or spare, spare // workers)
        self.capacity = resources.Capacity(workers, 1, memory)

    def _connect(self) -> distributed.Client:
        settings = {
            **WORKER_SETTINGS,
            "distributed.scheduler.http.routes": [],
            **{f"distributed.nanny.pre-spawn-environ.{n}": to for n, to in ALLOCATOR.items()},
        }
        self._opened.enter_context(dask.config.set(settings))
        try:
            cluster = distributed.LocalCluster(
                n_workers=self.capacity.workers,
                threads_per_worker=1,
                memory_limit=self.capacity.memory,
                security=True,
                preload=[worker_setup.__name__],
                silence_logs=logging.CRITICAL,
                worker_dashboard_address=ANY_LOOPBACK_PORT,
                scheduler_kwargs={"dashboard": False},
                host="127.0.0.1",
                dashboard_address=ANY_LOOPBACK_PORT,
            )
        except RuntimeError as error:
            raise RunError(
                f"The worker processes did not start ({error}). A script that passes `workers` "
                'must make its calls under `if __name__ == "__main__":`.'
            ) from None
        self._opened.callback(cluster.close)
        return self._client_of(cluster)
