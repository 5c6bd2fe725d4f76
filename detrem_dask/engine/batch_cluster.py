"""Workers as batch jobs, through dask-jobqueue."""

import math
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.utils import parse_bytes

from detrem_dask.compute_options import BatchJobs, ComputeOptions
from detrem_dask.engine import resources
from detrem_dask.engine.batch_jobs import JobKeeper
from detrem_dask.engine.batch_systems import SYSTEMS
from detrem_dask.engine.clusters import ALLOCATOR, ANY_LOOPBACK_PORT, WORKER_SETTINGS, Cluster
from detrem_dask.engine.storage.leftovers import TemporaryFolder
from detrem_dask.errors import InputError

# Workers retire this long before their walltime, which also covers their start.
_LEAST_MARGIN_SECONDS, _MOST_MARGIN_SECONDS = 20, 300


class _TemporaryKeys(distributed.Security):
    """dask-jobqueue would keep the workers' key files open, and leave their paths unquoted."""

    folder: Path

    def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
        config = super().get_tls_config_for_role(role)
        if role != "worker":
            return config
        paths = {name: self.folder / f"{name}.pem" for name in ("ca_file", "cert", "key")}
        for name, path in paths.items():
            if not path.exists():
                path.touch(0o600)
                path.write_text(config[name])
        return {name: shlex.quote(str(path)) for name, path in paths.items()}


class BatchCluster(Cluster):
    """Jobs are submitted when there is work, replaced as they expire, and cancelled at the end."""

    def __init__(self, jobs: BatchJobs, options: ComputeOptions, shared_folder: str) -> None:
        super().__init__(options.memory_limit)
        self._jobs, self._given = jobs, dict(jobs.model_extra or {})
        self._count = math.ceil(options.workers / jobs.cores) if options.workers else jobs.jobs
        self._shared_folder = shared_folder
        self.description = f"the {jobs.system.upper()} cluster"
        memory = parse_bytes(jobs.memory) // jobs.cores
        self.capacity = resources.Capacity(
            self._count * jobs.cores, 1, min(memory, self._memory_limit or memory)
        )

    def _setting(self, name: str) -> Any:
        """From the [cluster] table, or else from Dask's own configuration."""
        section = self._given.get("config_name", self._jobs.system)
        return self._given.get(name, dask.config.get(f"jobqueue.{section}.{name}", None))

    def make_cluster(self) -> Any:
        """The dask-jobqueue cluster, before any job is submitted."""
        try:
            import dask_jobqueue
        except ImportError:
            raise InputError(
                "[cluster] needs dask-jobqueue: install the `jobqueue` extra."
            ) from None
        named = self._setting("shared_temp_directory")
        parent = Path(os.path.expandvars(named)).expanduser() if named else self._shared_folder
        self._folder = self._opened.enter_context(TemporaryFolder(parent))
        # The scheduler must listen on the cluster's network, so only our workers get a key.
        keys = _TemporaryKeys.temporary()
        keys.folder = self._folder
        arguments = {
            "cores": self._jobs.cores,
            "processes": self._jobs.cores,
            "memory": self._jobs.memory,
            "python": self._setting("python") or shlex.quote(sys.executable),
            "security": keys,
            **self._given,
            **self._grid_engine_requests(),
            "worker_extra_args": [*self._worker_flags(), *self._list("worker_extra_args")],
            "scheduler_options": {"dashboard_address": ANY_LOOPBACK_PORT}
            | (self._setting("scheduler_options") or {}),
        }
        try:
            return getattr(dask_jobqueue, f"{self._jobs.system.upper()}Cluster")(**arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"[cluster]: {error}") from None

    def _list(self, name: str) -> list[str]:
        if isinstance(values := self._setting(name) or [], str):
            raise InputError(f"[cluster]: {name} must be a list, such as [{values!r}].")
        return list(values)

    def _worker_flags(self) -> list[str]:
        flags = ["--no-dashboard", f"--dashboard-address {ANY_LOOPBACK_PORT}"]
        if walltime := SYSTEMS[self._jobs.system].seconds(self._setting("walltime")):
            margin = min(max(walltime // 10, _LEAST_MARGIN_SECONDS), _MOST_MARGIN_SECONDS)
            flags.append(f"--lifetime {max(walltime - margin, walltime // 2)}s")
        return flags

    def _grid_engine_requests(self) -> dict[str, Any]:
        """For SGE, dask-jobqueue asks for neither cores nor memory. These are the usual names."""
        if self._jobs.system != "sge":
            return {}
        directives, cores = self._list("job_extra_directives"), self._jobs.cores
        if cores > 1 and not any(directive.startswith("-pe") for directive in directives):
            directives.append(f"-pe smp {cores}")
        each_slot = f"mem_free={math.ceil(parse_bytes(self._jobs.memory) / cores / 2**20)}M"
        resource_spec = self._setting("resource_spec") or each_slot
        return {"job_extra_directives": directives, "resource_spec": resource_spec}

    def make_job(self, cluster: Any, name: str) -> Any:
        """A job that keeps its log in the shared folder, and says there when it has ended."""
        options, log = dict(cluster.new_spec["options"]), self._folder / f"{name}.log"
        ended = shlex.join(["touch", str(self._folder / f"{name}.ended")])
        variables = {
            "DASK_" + key.upper().replace(".", "__"): to for key, to in WORKER_SETTINGS.items()
        }
        exports = (
            f"export {n}={shlex.quote(str(to))}" for n, to in (variables | ALLOCATOR).items()
        )
        prologue = [f"trap {shlex.quote(ended)} EXIT", *exports]
        if not self._setting("log_directory"):
            prologue.insert(0, f"exec >>{shlex.quote(str(log))} 2>&1")
            # SLURM writes why it killed a job to its own output file.
            if self._jobs.system == "slurm" and not re.search(r'["\\%]', str(log)):
                own = [f'--output="{log}"', "--open-mode=append"]
                options["job_extra_directives"] = [*own, *self._list("job_extra_directives")]
        options["job_script_prologue"] = [*prologue, *self._list("job_script_prologue")]
        address = cluster.scheduler.contact_address or cluster.scheduler.address
        job = cluster.job_cls(address, name=name, **options)
        if getattr(job, "use_stdin", False):  # Then dask-jobqueue discards what bsub has to say.
            job.submit_command, job.job_id_regexp = "(bsub 2>&1)", r"Job <(?P<job_id>\d+)>"
        return job

    def _connect(self) -> distributed.Client:
        cluster = self.make_cluster()
        self._opened.callback(cluster.close)
        submit = cluster.job_cls.submit_command
        if shutil.which(submit) is None:
            raise InputError(f"[cluster] needs the command {submit}, which is not on the PATH.")
        self._keeper = JobKeeper(
            cluster,
            SYSTEMS[self._jobs.system],
            lambda name: self.make_job(cluster, name),
            self._count,
            self._folder,
            Path(self._setting("log_directory") or self._folder),
        )
        self._opened.callback(self._keeper.release)
        return self._client_of(cluster)

    def _tend(self) -> str:
        self._keeper.tend(self._units_done)
        return self._keeper.summary()
