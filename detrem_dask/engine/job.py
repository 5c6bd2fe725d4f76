"""What a command gives its stages: an output folder, a runner, and a budget to plan against."""

import contextlib
import errno
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.engine.resources import PROCESS_BYTES, size
from detrem_dask.engine.runner import Runner, open_runner
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.store import Store, is_ours
from detrem_dask.engine.storage.workspace import Workspace, open_workspace
from detrem_dask.errors import InputError, RunError
from detrem_dask.options import Options

logger = logging.getLogger(__name__)

SomeOptions = TypeVar("SomeOptions", bound=Options)


@dataclass(frozen=True)
class Job:
    """A dry run's `workspace` is a temporary folder, and `out` is where a real run would write."""

    out: str
    workspace: Workspace
    runner: Runner
    scratch: Path

    @property
    def dry_run(self) -> bool:
        return self.runner.dry_run

    def local(self, source: Any) -> Any:
        """A user's input, fetched first if it is on an object store."""
        if isinstance(source, tuple):
            return tuple(map(self.local, source))
        if not isinstance(source, str):
            return source
        location = files.resolve(source)
        if files.is_remote(location):
            return files.download(location, self.scratch)
        return source if Path(source).exists() else location

    def reading(self, options: SomeOptions, group: type[Options]) -> SomeOptions:
        """`options`, with the files that `group` names made local."""
        names = filter(options.names_a_file, group.model_fields)
        return options.model_copy(update={n: self.local(getattr(options, n)) for n in names})

    def block(self, store: Store, name: str, most: int, item_bytes: float) -> int:
        """A store's planned block length, or else `most`, halved until a unit fits in memory."""
        if name in store.layout:
            return int(store.layout[name])
        while most > 1 and most * item_bytes > self.runner.capacity.task_bytes:
            most //= 2
        return most

    def budget(
        self, store: Store, label: str, units: str, memory: float, disk: float, remedy: str = ""
    ) -> None:
        """Refuse a stage that cannot fit, and print its line of a dry run's plan.

        `memory` is one unit's and `disk` the whole stage's, in bytes.
        """
        capacity = self.runner.capacity
        capacity.require(memory, label, remedy)
        free = files.free_bytes(self.out)
        if not store.plan and free is not None and disk > free:
            raise InputError(
                f"{label} needs about {size(disk)} of disk, and {self.out} has {size(free)} free."
            )
        if self.dry_run:
            peak = size(PROCESS_BYTES + capacity.threads * memory)
            print(f"{label}: {units}; memory {peak} a worker; disk {size(disk)}")

    def is_done(self, result: Store) -> bool:
        """Whether a result is whole, and so is what remains of the work behind it."""
        return result.is_sealed and all(
            map(self.runner.is_whole, [result, *self.workspace.work_behind(result)])
        )

    def publish(self, result: Store, tables: Mapping[str, bytes] | None = None) -> Store:
        result.seal()
        return self.workspace.publish(result, tables)

    def result(self, name: str) -> Store | None:
        """A published result, once the job has ended. A dry run leaves none."""
        return None if self.dry_run else Store(files.join(self.out, name))


@contextlib.contextmanager
def open_job(options: ComputeOptions, *, makes_out_a_store: bool = False) -> Iterator[Job]:
    """Lock the output folder, and put the results in place when the block ends."""
    if options.out is None:
        raise InputError("--out is required.")
    out = files.resolve(options.out)
    if not files.is_remote(out) and Path(out).is_file():
        raise InputError(f"--out {options.out} is a file. Name a folder.")
    if is_ours(out) and not makes_out_a_store:
        raise InputError(
            f"--out {options.out} is a store. Name a folder, such as the one it is in."
        )
    try:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(_temporary()) if options.dry_run else options.out
            workspace = stack.enter_context(
                open_workspace(folder, out, overwrite=options.overwrite)
            )
            scratch = stack.enter_context(_scratch(workspace))
            runner = stack.enter_context(open_runner(options, str(scratch)))
            if options.dry_run:
                offer = runner.capacity
                print(
                    f"Plan for {runner.scheduler.description}: {offer.workers} worker(s) of "
                    f"{offer.threads} thread(s) and {size(offer.memory)}, writing to {out}"
                )
            yield Job(out, workspace, runner, scratch)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(
            f"The disk is full or over quota while writing {error.filename or out}. Free some "
            "space: the finished work is kept."
        ) from None


def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="detrem-")


@contextlib.contextmanager
def _scratch(workspace: Workspace) -> Iterator[Path]:
    """A private folder. Beside a local output, since the system's may be held in memory."""
    if files.is_remote(workspace.work):
        with _temporary() as folder:
            yield Path(folder)
        return
    scratch = files.join(workspace.work, "scratch")
    files.remove(scratch)  # A killed run's
    Path(scratch).mkdir(mode=0o700)
    try:
        yield Path(scratch)
    finally:
        files.remove(scratch)
