"""Dask's distributed scheduler: local worker processes, batch jobs, or a running cluster."""

import contextlib
import itertools
import logging
import shutil
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cached_property
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.utils import parse_bytes
from distributed.comm import CommClosedError

from detrem_dask.compute_options import BatchJobs, ComputeOptions
from detrem_dask.engine import resources, worker_setup
from detrem_dask.engine.threads import Batch
from detrem_dask.errors import InputError, RunError

logger = logging.getLogger(__name__)

# The scheduler never holds many more tasks than this.
_WINDOW = 2048
_RETRIES = 2
_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class Cluster:
    """Runs units through a Client, which is connected when first needed."""

    description = "the active Dask client"
    is_elsewhere = True

    def __init__(self, memory_limit: int | None) -> None:
        self._memory_limit = memory_limit
        self._opened = contextlib.ExitStack()

    def _connect(self) -> distributed.Client:
        return distributed.get_client()

    @cached_property
    def client(self) -> distributed.Client:
        return self._connect()

    def _workers(self) -> list[dict[str, Any]]:
        if not self.client.nthreads():
            logger.info("Waiting for a worker to join %s", self.description)
            self.client.wait_for_workers(1)
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    @cached_property
    def capacity(self) -> resources.Capacity:
        """Plan for the worker that has the least memory for each of its threads."""
        workers = self._workers()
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
            self._workers()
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
                future, result = next(finished)
                if isinstance(result, CancelledError):
                    raise result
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
            # Units hold no data to spill, so a worker that paused would never go on.
            **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")},
            "distributed.worker.profile.enabled": False,
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            # Dask's default makes every large array a fresh mapping, to be faulted in again.
            "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
            "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
            "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 2,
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
                worker_dashboard_address=_LOOPBACK["dashboard_address"],
                scheduler_kwargs={"dashboard": False},
                **_LOOPBACK,
            )
        except RuntimeError as error:
            raise RunError(
                f"The worker processes did not start ({error}). A script that passes `workers` "
                'must make its calls under `if __name__ == "__main__":`.'
            ) from None
        self._opened.callback(cluster.close)
        return self._client_of(cluster)


class BatchCluster(Cluster):
    """Workers submitted as batch jobs through dask-jobqueue."""

    def __init__(self, jobs: BatchJobs, options: ComputeOptions, shared_folder: str) -> None:
        super().__init__(options.memory_limit)
        self._jobs = jobs
        self._count = options.workers or jobs.jobs * jobs.cores
        self._shared_folder = shared_folder
        self.description = f"the {jobs.system.upper()} cluster"
        memory = parse_bytes(jobs.memory) // jobs.cores
        self.capacity = resources.Capacity(
            self._count, 1, min(memory, self._memory_limit or memory)
        )

    def make_cluster(self) -> Any:
        """The dask-jobqueue cluster, before any job is submitted."""
        try:
            import dask_jobqueue
        except ImportError:
            raise InputError(
                "[cluster] needs dask-jobqueue: install the `jobqueue` extra."
            ) from None
        given = dict(self._jobs.model_extra or {})
        scheduler = {"dashboard_address": _LOOPBACK["dashboard_address"]}
        arguments = {
            "cores": self._jobs.cores,
            "processes": self._jobs.cores,
            "memory": self._jobs.memory,
            # The scheduler must listen on the cluster's network, so only our workers get a key.
            "security": True,
            "shared_temp_directory": self._shared_folder,
            **given,
            "scheduler_options": scheduler | given.get("scheduler_options", {}),
        }
        try:
            return getattr(dask_jobqueue, f"{self._jobs.system.upper()}Cluster")(**arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"[cluster]: {error}") from None

    def _connect(self) -> distributed.Client:
        cluster = self.make_cluster()
        self._opened.callback(cluster.close)
        submit = cluster.job_cls.submit_command
        if shutil.which(submit) is None:
            raise InputError(f"[cluster] needs the command {submit}, which is not on the PATH.")
        cluster.scale(self._count)
        return self._client_of(cluster)
