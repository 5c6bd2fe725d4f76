"""The memory that a job may use."""

import subprocess
import sys

import pytest

import detrem_dask
from detrem_dask.engine import resources
from detrem_dask.engine.threads import Threads
from tests.support import DECONVOLUTION


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": 5, "slurm/job_8/memory.max": 1}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.high": 5, "memory.max": 9}),
        ("3:cpu:/a\n2:memory:/job/step", {"memory/job/memory.limit_in_bytes": 5}),
        ("2:memory:/docker/not-mounted", {"memory/memory.limit_in_bytes": 5}),
    ],
)
def test_a_jobs_own_cgroup_is_found(tmp_path, membership, limits):
    limits = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (limits | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(resources.cgroup_limits(tmp_path)) == 5


def test_what_the_process_already_holds_costs_threads(monkeypatch):
    monkeypatch.setattr(resources, "available_cores", lambda: 4)
    threads, found = Threads(2_000_000_000), []
    for grown in (0, 1e9):
        held = threads._foreign + resources.PROCESS_BYTES + grown
        monkeypatch.setattr(resources, "resident_bytes", lambda held=held: held)
        found.append(threads._threads_for(3e8))
    assert found == [4, 1]


def test_a_reference_is_read_without_calls_that_windows_lacks(monkeypatch):
    monkeypatch.delattr("os.sysconf")
    assert detrem_dask.reference(DECONVOLUTION / "reference.h5ad").cells.sum() > 0


def test_the_limit_is_found_without_importing_distributed():
    script = (
        "import sys; from detrem_dask.engine import resources\n"
        "assert resources.available_memory() > 1e8 and 'distributed' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
