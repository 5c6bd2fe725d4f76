"""The cores and memory that a job may use."""

import os
from dataclasses import dataclass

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

    def require(self, task_bytes: float, what: str, remedy: str = "") -> None:
        needed = (PROCESS_BYTES + self.threads_for(task_bytes) * task_bytes) / USABLE_SHARE
        if needed > self.memory:
            raise InputError(
                f"{what} needs a memory limit of {size(needed)} a worker, and the limit is "
                f"{size(self.memory)}. Raise --memory-limit{remedy}."
            )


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
    """Bytes within the cgroup, the process limits and SLURM's allocation."""
    from distributed.system import memory_limit

    mebibytes = (
        _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * available_cores()
    )
    return min(memory_limit(), mebibytes << 20 or memory_limit())
