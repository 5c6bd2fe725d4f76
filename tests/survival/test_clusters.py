"""Real schedulers and workers on loopback."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import distributed
import pytest

import detrem_dask
from detrem_dask.engine import clusters, runner
from detrem_dask.engine.storage import files
from tests.support import cli, mixture
from tests.survival.study import (
    family,
    is_searching,
    kill_group,
    records,
    running,
    started,
    wait_until,
)

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def dask(folder, role, *options, **environment):
    """`dask scheduler` or `dask worker`, in a working directory of its own."""
    (folder / role).mkdir(exist_ok=True)
    file = ["--scheduler-file", folder / "scheduler.json"]
    own = ["--port", 0] if role == "scheduler" else ["--nthreads", 1, "--no-nanny"]
    command = [sys.executable, "-m", "dask", role, *file, *LOOPBACK, *own, *options]
    return started(*command, cwd=folder / role, env=os.environ | environment)


@contextlib.contextmanager
def by_hand(folder, *options, **environment):
    (folder / "scheduler.json").unlink(missing_ok=True)
    with dask(folder, "scheduler", *options, **environment) as scheduler:
        wait_until((folder / "scheduler.json").exists, scheduler)
        with dask(folder, "worker", *options, **environment) as worker:
            yield scheduler, worker


def test_losing_a_worker_gaining_one_and_losing_the_scheduler(study, tmp_path):
    out = tmp_path / "out"
    command = study.command("out", "--scheduler", "scheduler.json")
    with by_hand(tmp_path) as (scheduler, worker), running(*command, cwd=tmp_path) as run:
        wait_until(lambda: is_searching(out), run)
        kill_group(worker)
        with dask(tmp_path, "worker"):
            wait_until(lambda: any(out.glob("detrem-work/network-*/_work/records/tile/*")), run)
            kill_group(scheduler)
            log = run.communicate(timeout=120)[1]
    assert run.returncode == 1 and "was lost" in log, log
    finished = records(out)
    with by_hand(tmp_path), running(*command, cwd=tmp_path) as run:
        assert run.wait() == 0
    study.assert_same(out)
    assert finished.items() <= records(out).items()


def test_a_killed_local_worker_is_replaced(study, tmp_path):
    with running(*study.command(tmp_path, "--workers", 2)) as run:
        wait_until(lambda: is_searching(tmp_path), run)
        workers = [p for p in family(run)[1:] if "spawn_main" in " ".join(p.cmdline())]
        assert len(workers) == 2
        workers[0].kill()
        assert run.wait() == 0
    study.assert_same(tmp_path)


def test_repeated_deaths_name_the_cause(study, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def die(event, details):\n"
        "    if event == 'open' and '/search-' in str(details[0]):\n"
        "        os._exit(9)\n"
        "if '--multiprocessing-fork' in sys.orig_argv:\n"
        "    sys.addaudithook(die)\n"
    )
    changes = {"PYTHONPATH": str(tmp_path), "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    with running(*study.command(tmp_path / "out", "--workers", 1), env=os.environ | changes) as run:
        log = run.communicate(timeout=200)[1]
    assert run.returncode == 1 and "2 workers died" in log and "--memory-limit" in log, log


def test_the_active_client_does_the_work_and_sees_no_data(study, tmp_path, in_process):
    with distributed.get_task_stream() as stream:
        detrem_dask.run(study.config, out=tmp_path)
    study.assert_same(tmp_path)
    assert len(stream.data) > 42 and max(task["nbytes"] for task in stream.data) < 1000


def test_tls_comes_from_dasks_own_settings(study, tmp_path):
    security = distributed.Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    prefix = "DASK_DISTRIBUTED__COMM__"
    settings = {
        f"{prefix}REQUIRE_ENCRYPTION": "True",
        f"{prefix}TLS__CA_FILE": str(tmp_path / "cert.pem"),
        **{
            f"{prefix}TLS__{role}__{part.upper()}": str(tmp_path / f"{part}.pem")
            for role in ("SCHEDULER", "WORKER", "CLIENT")
            for part in ("cert", "key")
        },
    }
    command = study.command(tmp_path / "out", "--scheduler", tmp_path / "scheduler.json")
    with by_hand(tmp_path, "--protocol", "tls", **settings):
        assert cli(*command) == 2  # Without the key
        with running(*command, env=os.environ | settings) as run:
            assert run.wait() == 0
    study.assert_same(tmp_path / "out")


@pytest.fixture
def in_process():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(1, threads_per_worker=2, processes=False, **options) as cluster,
        distributed.Client(cluster),
    ):
        yield cluster


def test_records_that_nfs_shows_late_are_waited_for(in_process, monkeypatch):
    read, names, first_asked = files.read, files.names, {}

    def late(location):
        if "/records/tile/" in location and threading.current_thread() is threading.main_thread():
            since = first_asked.setdefault(location.rpartition("/")[0], time.monotonic())
            return read(location) if time.monotonic() > since + 0.3 else None
        return read(location)

    monkeypatch.setattr(files, "read", late)
    monkeypatch.setattr(files, "names", lambda at: [] if "/records/" in at else names(at))
    assert detrem_dask.network(*mixture(), method="csnet").correlation.max() == 1 and first_asked


def test_workers_that_cannot_work_end_the_run(in_process, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner, "of_code", lambda: threading.current_thread().name)
        with pytest.raises(detrem_dask.RunError, match="another version"):
            detrem_dask.network(*mixture(), method="csnet")
    monkeypatch.setattr(clusters, "PAUSED_SECONDS", 0.1)
    worker = in_process.workers[0]
    worker.memory_manager.memory_pause_fraction = 1e-9
    wait_until(lambda: worker.status.name == "paused", seconds=20)
    with pytest.raises(detrem_dask.RunError, match="paused for lack of memory"):
        detrem_dask.network(*mixture(), method="csnet")


def test_an_allocations_limits_are_respected(study, tmp_path):
    changes = {"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "1000"}
    command = study.command(tmp_path, "--dry-run")
    with running(*command, env=os.environ | changes, stdout=subprocess.PIPE) as run:
        assert "1 thread(s) and 1.05 GB" in run.communicate()[0]
