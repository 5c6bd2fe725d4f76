"""Dask's threaded scheduler, in this process. It opens no socket."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from detrem_dask.engine import resources

# With less memory than this for each, fewer threads on larger tiles do better.
_THREAD_BYTES = 150_000_000


@dataclass(frozen=True)
class Batch:
    """Calls of `task`, one for each of `units`. Dask's dashboard shows them under `name`."""

    name: str
    task: Callable[[int], Any]
    units: Sequence[int]
    memory: float = 0  # Of one unit


class Threads:
    """One worker, with a thread for each core that its memory can feed."""

    description = "this process"
    is_elsewhere = False

    def __init__(self, memory_limit: int | None, most_threads: int | None = None) -> None:
        self._memory_limit = memory_limit
        self._most_threads = most_threads
        # A caller's own data are no part of the job.
        self._foreign = max(0, resources.resident_bytes() - resources.PROCESS_BYTES)

    @cached_property
    def capacity(self) -> resources.Capacity:
        memory = self._memory_limit or resources.available_memory()
        fed = int(resources.Capacity(1, 1, memory).task_bytes // _THREAD_BYTES)
        cores = resources.available_cores()
        threads = max(1, min(cores, fed, self._most_threads or cores))
        return resources.Capacity(1, threads, memory, can_idle=True)

    def _threads_for(self, unit_bytes: float) -> int:
        """As planned, unless the process holds more by now than a plan allows for."""

        def fitting() -> int:
            held = resources.resident_bytes() - self._foreign
            return int((resources.USABLE_SHARE * self.capacity.memory - held) // max(unit_bytes, 1))

        if fitting() < (planned := self.capacity.threads_for(unit_bytes)):
            resources.release_freed_memory()
        return max(1, min(planned, fitting()))

    def map(self, batch: Batch, done: Callable[[int, Any], None]) -> None:
        from dask.threaded import get

        def after_task(key: tuple[str, int], result: Any, *_: Any) -> None:
            done(key[1], result)

        graph = {(batch.name, unit): (batch.task, unit) for unit in batch.units}
        pool = ThreadPoolExecutor(self._threads_for(batch.memory), thread_name_prefix="detrem")
        try:
            get(graph, list(graph), pool=pool, callbacks=[(None, None, None, after_task, None)])
        finally:
            pool.shutdown(cancel_futures=True)  # No unit may write after the lock is released.

    def close(self) -> None:
        """Nothing outlives a call of `map`."""
