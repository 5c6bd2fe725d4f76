"""Keeps a run's batch jobs going: submits them, sees them end, and replaces them."""

import itertools
import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed

from detrem_dask.engine.batch_systems import BatchSystem
from detrem_dask.errors import RunError

logger = logging.getLogger(__name__)

# Sites ask that their batch system is not polled more often than this for long.
_SLOWEST_POLL_SECONDS = 30.0
# A job that has lost all its workers for so long will not get them back.
_DESERTED_SECONDS = 60.0
# One round of jobs may expire while the driver works alone, and one may be unlucky.
_FRUITLESS_ROUNDS = 3
_LOG_LINES = 12


@dataclass
class _Submitted:
    job: Any  # dask-jobqueue's
    state: str = ""  # As the batch system last listed it
    last_attended: float | None = None  # When it last had a worker


class _Arrivals(distributed.SchedulerPlugin):
    """The name of each worker's job. Workers also come and go while nobody is looking."""

    def __init__(self) -> None:
        self.present: dict[str, str] = {}
        self.ever: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.present[worker] = str(scheduler.workers[worker].name).partition("-")[0]
        self.ever.add(self.present[worker])

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self.present.pop(worker, None)


class JobKeeper:
    """`make_job(name)` gives a job that logs to `logs` and leaves `<name>.ended` in `folder`.

    Dask's adaptive scaling does not see a job that fails before its workers join, so it would
    wait for ever.
    """

    def __init__(
        self,
        cluster: Any,
        system: BatchSystem,
        make_job: Callable[[str], Any],
        count: int,
        folder: Path,
        logs: Path,
    ) -> None:
        self._cluster, self._system, self._make_job = cluster, system, make_job
        self._count, self._folder, self._logs = count, folder, logs
        self._workers = _Arrivals()
        cluster.scheduler.add_plugin(self._workers)
        self._names = (f"job{number}" for number in itertools.count(1))
        self._jobs: dict[str, _Submitted] = {}
        self._failures: list[str] = []  # Why jobs did not start, since one last did
        self._has_warned = False
        self._units_done = 0
        self._fruitless = 0  # Jobs that have ended since a unit last did
        self._poll_seconds, self._next_poll = 1.0, 0.0

    def summary(self) -> str:
        states = Counter(each.state or "submitted" for each in self._jobs.values())
        return "Jobs: " + ", ".join(f"{count} {state}" for state, count in states.items()) + "."

    def tend(self, units_done: int) -> None:
        """Call this often while there is work. Raises once there is no hope of a worker."""
        if units_done > self._units_done:
            self._units_done, self._fruitless = units_done, 0
        states = self._poll()
        for name, submitted in list(self._jobs.items()):
            if self._has_ended(name, submitted, states):
                self._bury(name)
        while len(self._jobs) < self._count and len(self._failures) < self._count:
            self._submit()
        if not self._jobs:
            raise RunError(self._failures[-1])

    def release(self) -> None:
        while self._jobs:
            self._cluster.sync(self._jobs.popitem()[1].job.close)

    def _poll(self) -> dict[str, str] | None:
        if not self._jobs or time.monotonic() < self._next_poll:
            return None
        self._next_poll = time.monotonic() + self._poll_seconds
        self._poll_seconds = min(1.5 * self._poll_seconds, _SLOWEST_POLL_SECONDS)
        return self._system.states()

    def _has_ended(self, name: str, submitted: _Submitted, states: dict[str, str] | None) -> bool:
        now, is_gone = time.monotonic(), False
        if states is not None:
            # A job that was never listed may be on another of the site's clusters.
            is_gone = bool(submitted.state) and submitted.job.job_id not in states
            submitted.state = states.get(submitted.job.job_id, submitted.state)
        if name in self._workers.ever and submitted.last_attended is None:
            submitted.last_attended = now
            self._failures.clear()
        if name in list(self._workers.present.values()):
            submitted.last_attended = now
            return False
        return bool(
            is_gone
            or re.match(f"{self._system.ended}|{self._system.stuck}", submitted.state or "?")
            or (self._folder / f"{name}.ended").exists()
            or now - (submitted.last_attended or now) > _DESERTED_SECONDS
        )

    def _bury(self, name: str) -> None:
        submitted = self._jobs.pop(name)
        number = submitted.job.job_id
        if name not in self._workers.ever:
            state = (self._system.states() or {}).get(number, submitted.state) or "unknown"
            self._fail(
                f"Job {number} started no worker. Its state: {state}. {self._log(submitted)}"
            )
        self._cluster.sync(submitted.job.close)
        if name in self._workers.ever:
            self._failures.clear()  # Its place in the queue is free again.
            self._fruitless += 1
            if self._fruitless > _FRUITLESS_ROUNDS * self._count:
                raise RunError(
                    f"{self._fruitless} jobs in a row ended before a unit did. Raise the walltime "
                    f"in [cluster], or lower --tile-size. {self._log(submitted)}"
                )
            logger.info(f"Job {number} has ended, so another is submitted.")

    def _submit(self) -> None:
        job = self._make_job(name := next(self._names))
        self._jobs[name] = _Submitted(job)  # Before, so that an interrupted run cancels it
        try:
            self._cluster.sync(job.start)
        except (RuntimeError, ValueError) as error:
            del self._jobs[name]
            said = str(error).rpartition("stdout:\n")[2].replace("stderr:\n", "").strip()
            self._fail(f"The batch system rejected a job:\n{said}")
            self._failures += self._failures[-1:] * self._count  # It would reject the others too.
        self._poll_seconds, self._next_poll = 1.0, 0.0

    def _fail(self, message: str) -> None:
        if self._jobs and not self._has_warned:
            logger.warning(message)
            self._has_warned = True
        self._failures.append(message)

    def _log(self, submitted: _Submitted) -> str:
        named = re.compile(rf"\b({submitted.job.name}|\D*{submitted.job.job_id})\b")
        paths = sorted(path for path in self._logs.glob("*") if named.search(path.name))
        text = "".join(path.read_text(errors="replace") for path in paths if path.is_file())
        if lines := text.strip().splitlines():
            return "\n  ".join(["The end of its log:", *lines[-_LOG_LINES:]])
        if re.match(self._system.stuck, submitted.state or "?"):
            return "Change what [cluster] asks for."
        return f"It wrote no log to {self._logs}, which every node must be able to reach."
