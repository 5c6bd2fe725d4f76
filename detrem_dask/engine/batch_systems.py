"""What differs between batch systems and is not dask-jobqueue's business."""

import getpass
import re
import subprocess
from dataclasses import dataclass

_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class BatchSystem:
    listing: tuple[str, ...]  # Followed by the user's name, it prints a line for each job.
    state_words: slice  # Of such a line, which begins with the job's number
    ended: str  # Patterns of states
    stuck: str  # Queued, but never to start
    walltime_units: dict[int, tuple[int, ...]]  # The seconds of each field, by their number

    def states(self) -> dict[str, str] | None:
        """The state of each of the user's jobs, or None if the system does not answer."""
        command = [*self.listing, getpass.getuser()]
        try:
            listed = subprocess.check_output(
                command, text=True, stderr=subprocess.DEVNULL, timeout=_ANSWER_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return {
            number[0]: " ".join(line.split()[self.state_words]).removesuffix(" None")
            for line in listed.splitlines()
            if (number := re.match(r"\d+", line.strip()))
        }

    def seconds(self, walltime: object) -> int | None:
        """None for a walltime such as UNLIMITED."""
        if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(walltime))):
            return None
        fields = [int(field) for field in match[2].split(":")]
        units = _CLOCK if match[1] else self.walltime_units.get(len(fields), _CLOCK)
        within_day = sum(field * unit for field, unit in zip(fields, units, strict=False))
        return 86_400 * int(match[1] or 0) + within_day


_CLOCK = (3600, 60, 1)
SYSTEMS = {
    "slurm": BatchSystem(
        ("squeue", "--noheader", "--all", "--states=all", "--format=%i %T %r", "--user"),
        slice(1, None),
        ended="COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE",
        stuck=r"PENDING (Partition(Time|Node)Limit|BadConstraints|DependencyNever|launch failed"
        r"|\w*PerJob)",
        walltime_units={1: (60,), 2: (60, 1)},
    ),
    "pbs": BatchSystem(("qstat", "-u"), slice(-2, -1), "[CFX]$", "$^", {1: (1,), 2: (60, 1)}),
    "sge": BatchSystem(("qstat", "-u"), slice(4, 5), "z$", "E", {1: (1,)}),
    "lsf": BatchSystem(("bjobs", "-a", "-w", "-u"), slice(2, 3), "DONE|EXIT", "$^", {1: (60,)}),
}
