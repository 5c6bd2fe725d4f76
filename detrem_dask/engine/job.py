"""What a command gives its stages: an output folder, a runner, and a budget to plan against."""

import contextlib
import errno
import logging
import math
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine import blas
from detrem_dask.engine.resources import size
from detrem_dask.engine.runner import Runner, open_runner
from detrem_dask.engine.stage_plans import StagePlan, Tiles
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.leftovers import TemporaryFolder, clear_abandoned
from detrem_dask.engine.storage.store import Store, is_ours
from detrem_dask.engine.storage.workspace import WORK, Workspace, open_workspace
from detrem_dask.errors import InputError, RunError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A dry run has its `workspace` in memory and no `scratch`. `out` is where it would write."""

    out: str
    workspace: Workspace
    runner: Runner
    scratch: Path | None

    @property
    def dry_run(self) -> bool:
        return self.scratch is None

    def unit_size(self, plan: StagePlan, planned: int | None = None) -> int:
        """The size that was `planned` before, or else the best that fits. Refuses if none does."""
        capacity = self.runner.capacity
        chosen = planned or plan.size_within(capacity.task_bytes)
        is_asked = isinstance(plan, Tiles) and plan.side and not planned
        remedy = ", or lower --tile-size" * bool(is_asked)
        capacity.require(plan.memory(chosen), plan.label, remedy, plan.count(chosen))
        return chosen

    def require_disk(self, plans: Sequence[StagePlan], label: str) -> None:
        """Refuses only what cannot fit, and counts work that is done as no longer needed."""
        free, needed = files.free_bytes(self.out), sum(plan.footprint for plan in plans)
        if free is None or needed <= free:
            return
        done = files.used_bytes(files.join(self.out, WORK)) if len(plans) > 1 else 0
        text = f"{label} needs about {size(needed)} of disk, and {self.out} has {size(free)} free."
        if sum(plan.sure_share * plan.disk for plan in plans) > free + done:
            raise InputError(text)
        if len(plans) > 1 and needed > free + done:
            logger.warning(f"{text} It fits only if it finds few edges.")

    def admit(self, plans: Iterable[StagePlan]) -> bool:
        """Refuse stages that cannot fit, before any runs. A dry run prints them and says no."""
        plans = list(plans)
        capacity = self.runner.capacity

        def need(plan: StagePlan) -> float:
            chosen = plan.size_within(capacity.task_bytes)
            return capacity.peak(plan.memory(chosen), plan.count(chosen))

        # The neediest first, so that the figure in a refusal is enough for all.
        for plan in sorted(plans, key=need, reverse=True):
            self.unit_size(plan)
        if self.dry_run or len(plans) > 1:  # A lone stage checks as it begins.
            self.require_disk(plans, plans[0].label if len(plans) == 1 else "This command")
        for plan in plans if self.dry_run else ():
            chosen, peak = self.unit_size(plan), size(need(plan))
            disk = size(math.ceil(plan.footprint / 1e6) * 1e6)
            print(f"{plan.label}: {plan.units(chosen)}; memory {peak} a worker; disk {disk}")
        return not self.dry_run

    def produce(
        self,
        recipe: Recipe,
        name: str,
        plans: Iterable[StagePlan],
        fill: Callable[[Store], None],
        tables: Mapping[str, Callable[[Store], bytes]] | None = None,
        describe: Callable[[Store], None] | None = None,
    ) -> Store | None:
        """Build the result `name` unless it is whole, and publish it with `tables` made from it.

        Returns where to read it while the job lasts. A dry run gives nothing.
        """
        store = self.workspace.result(recipe, name, tuple(tables or ()))
        if not self._is_done(store):
            if not self.admit(plans):
                return None
            fill(store)
        if describe:
            describe(store)
        store.seal()
        return self.workspace.publish(store, {n: of(store) for n, of in (tables or {}).items()})

    def _is_done(self, result: Store) -> bool:
        """Whether a result is whole, and so is what remains of the work behind it."""
        return result.is_sealed and all(
            map(self.runner.is_whole, [result, *self.workspace.work_behind(result)])
        )

    def result(self, name: str) -> Store | None:
        """A published result, to be read once the job has ended. A dry run leaves none."""
        return None if self.dry_run else Store(files.join(self.out, name))


@contextlib.contextmanager
def open_job(options: ComputeOptions, *, makes_out_a_store: bool = False) -> Iterator[Job]:
    """Lock the output folder, and put the results in place when the block ends."""
    if options.out is None:
        raise InputError("--out is required: name the folder for the results.")
    out = files.resolve(options.out)
    if not files.is_remote(out) and Path(out).is_file():
        raise InputError(f"--out {options.out} is a file. Name a folder.")
    if is_ours(out) and not makes_out_a_store:
        raise InputError(
            f"--out {options.out} is a store. Name a folder, such as the one it is in."
        )
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(blas.single_threaded())
            folder = f"memory://{uuid.uuid4().hex}" if options.dry_run else options.out
            if options.dry_run:
                stack.callback(files.remove, folder)
            else:
                clear_abandoned()
            workspace = stack.enter_context(
                open_workspace(folder, out, overwrite=options.overwrite)
            )
            scratch = None if options.dry_run else stack.enter_context(_scratch(workspace))
            # With an object store, batch jobs share only the working directory with us.
            shared = Path() if scratch is None or files.is_remote(out) else scratch
            runner = stack.enter_context(open_runner(options, str(shared)))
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


@contextlib.contextmanager
def open_scratch_job(options: ComputeOptions, beside: str | None = None) -> Iterator[Job]:
    """A job whose folder is thrown away. Batch jobs must read it, so theirs is in `beside`."""
    with contextlib.ExitStack() as stack:
        folder = beside or tempfile.gettempdir()
        if not options.dry_run:
            parent = None
            if options.cluster:
                parent = Path(beside if beside and not files.is_remote(beside) else ".")
                parent.mkdir(parents=True, exist_ok=True)
            folder = str(stack.enter_context(TemporaryFolder(parent)))
        yield stack.enter_context(open_job(options.model_copy(update={"out": folder})))


@contextlib.contextmanager
def _scratch(workspace: Workspace) -> Iterator[Path]:
    """A private folder. Beside a local output, since the system's may be held in memory."""
    if files.is_remote(workspace.work):
        with TemporaryFolder() as folder:
            yield folder
        return
    scratch = files.join(workspace.work, "scratch")
    # NFS cannot remove a file that is open somewhere, such as a batch job's log.
    shutil.rmtree(scratch, ignore_errors=True)  # A killed run's
    Path(scratch).mkdir(mode=0o700, exist_ok=True)
    try:
        yield Path(scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
