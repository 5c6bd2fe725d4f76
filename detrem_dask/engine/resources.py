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

    @property
    def task_bytes(self) -> float:
        """The memory that one unit may use."""
        return (USABLE_SHARE * self.memory - PROCESS_BYTES) / self.threads

    def limit_needed(self, task_bytes: float) -> float:
        return (PROCESS_BYTES + self.threads * task_bytes) / USABLE_SHARE

    def require(self, task_bytes: float, what: str, remedy: str = "") -> None:
        if task_bytes > self.task_bytes:
            raise InputError(
                f"{what} needs a memory limit of {size(self.limit_needed(task_bytes))} a worker, "
                f"and the limit is {size(self.memory)}. Raise --memory-limit{remedy}."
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
