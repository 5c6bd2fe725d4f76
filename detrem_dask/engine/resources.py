"""The cores and memory that a job may use."""

import ctypes
import itertools
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from detrem_dask.errors import InputError

# The interpreter, libraries and compiled kernels of one process.
PROCESS_BYTES = 250_000_000
# Dask pauses a worker above this share of its limit.
USABLE_SHARE = 0.8

_CORE_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
)
_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


@dataclass(frozen=True)
class Capacity:
    """What the workers offer. `memory` and `threads` are those of one worker."""

    workers: int
    threads: int
    memory: int
    can_idle: bool = False  # Whether a stage may leave threads unused, to save memory

    @property
    def task_bytes(self) -> float:
        """The memory that one unit may use while every thread runs one."""
        return (USABLE_SHARE * self.memory - PROCESS_BYTES) / self.threads

    def threads_for(self, task_bytes: float) -> int:
        """How many such units a worker runs at once."""
        fitting = int(self.threads * self.task_bytes // max(task_bytes, 1))
        return max(1, min(self.threads, fitting)) if self.can_idle else self.threads

    def peak(self, task_bytes: float, units: int) -> float:
        """Of a worker in a stage that has so many `units`."""
        return PROCESS_BYTES + min(self.threads_for(task_bytes), units) * task_bytes

    def require(self, task_bytes: float, what: str, remedy: str = "", units: int = 1) -> None:
        needed = self.peak(task_bytes, units) / USABLE_SHARE
        if needed > self.memory:
            step = 1e7 if needed >= 1e9 else 1e6  # The last digit that `size` shows
            needed = math.ceil(needed / step) * step
            raise InputError(
                f"{what} needs a memory limit of {size(needed)} a worker, and the limit is "
                f"{size(self.memory)}. Raise --memory-limit{remedy}."
            )


def alone(memory: int | None) -> Capacity:
    """Of this process while it does one thing, such as reading a user's file."""
    return Capacity(1, 1, memory or available_memory())


def size(count: float) -> str:
    """Bytes in the decimal units that --memory-limit takes."""
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdigit() else 0


def available_cores() -> int:
    """Cores within the CPU affinity, the cgroup and the batch system's allocation."""
    from dask.system import cpu_count

    allocated = next(filter(None, map(_variable, _CORE_VARIABLES)), 0)
    return min(cpu_count(), allocated or cpu_count())


def available_memory() -> int:
    """Bytes within the machine, the process's cgroups and limit, and SLURM's allocation."""
    import psutil

    mebibytes = (
        _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * available_cores()
    )
    limits = [psutil.virtual_memory().total, mebibytes << 20, *cgroup_limits()]
    if hasattr(psutil, "RLIMIT_RSS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def release_freed_memory() -> None:
    """Allocators keep what earlier stages freed, and it counts against the limit."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's cgroup and of those above it.

    A batch system limits the job, whose steps and tasks are cgroups within it. In a container
    only the top is mounted.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder, name in itertools.product((group, *group.parents), _LIMIT_FILES):
            if controllers in ("", "memory"):  # Version 2 names none.
                limit = _text(root / "sys/fs/cgroup" / controllers / folder / name).strip()
                if limit.isdigit():
                    yield int(limit)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
