"""A real SLURM of one node, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, cli
from tests.survival.study import free_port, is_searching, running, started, wait_until

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 NodeHostname=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=node Default=YES MaxTime=180
"""


@pytest.fixture(scope="module")
def slurm():
    """The environment in which SLURM's commands reach it."""
    if not (shutil.which("slurmctld") and shutil.which("slurmd") and os.geteuid() == 0):
        if os.environ.get("DETREM_REQUIRE_SLURM"):
            pytest.fail("SLURM's daemons are missing, or this is not root")
        pytest.skip("needs SLURM's daemons, and root")
    with tempfile.TemporaryDirectory() as name:  # A socket's path must be short.
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(
            CONFIG.format(host=host, folder=folder, ports=[free_port(), free_port()])
        )
        (folder / "munge.key").write_bytes(os.urandom(64))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}
        with started("munged", "-Ff", f"--socket={folder}/munge.socket", *files) as munge:
            wait_until((folder / "munge.socket").exists, munge)
            with (
                started("slurmctld", "-D", env=variables),
                started("slurmd", "-D", "-N", "node", env=variables) as node,
            ):
                wait_until(lambda: said(variables, "sinfo", "-ho", "%t") == "idle", node, 60)
                yield variables
                said(variables, "scancel", "--user=root")


def said(variables, *command):
    return subprocess.run(command, env=variables, capture_output=True, text=True).stdout.strip()


def table(more):
    return f"""
    [cluster]
    system = "slurm"
    memory = "1GB"
    scheduler_options = {{host = "127.0.0.1"}}
    worker_extra_args = ["--host 127.0.0.1"]
    {more}
    """


def test_a_run_outlives_its_jobs(study, slurm, tmp_path):
    """SLURM counts whole minutes, but our workers retire by the seconds that were asked for."""
    config = study.configured(tmp_path / "slurm.toml", table('walltime = "0:06"'))
    out = tmp_path / "my run's results"
    with running("run", config, "--out", out.name, "--no-report", env=slurm, cwd=tmp_path) as run:
        wait_until(lambda: is_searching(out), run)
        said(slurm, "scancel", "--user=root", "--full", "--signal=KILL")
        log = run.communicate(timeout=300)[1]
    assert run.returncode == 0, log
    study.assert_same(out)
    assert "Jobs: 1 " in log and "another is submitted" in log and "Traceback" not in log
    wait_until(lambda: not said(slurm, "squeue", "-h"), seconds=60)
    assert set(tmp_path.iterdir()) == {config, out} and not list(out.rglob("*.pem"))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('queue = "none"', "invalid partition"),
        ('walltime = "9:00:00"', "PartitionTimeLimit"),
        ('python = "/no/python"\njobs = 2', "/no/python: No such file"),
        ('shebang = "#!/no/shell"', "execve"),
    ],
)
def test_jobs_that_never_work_end_the_run(study, slurm, tmp_path, monkeypatch, capsys, more, cause):
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    config = study.configured(tmp_path / "slurm.toml", table(more))
    assert cli("run", config, "--out", tmp_path / "out") == 1
    assert cause in capsys.readouterr().err.rpartition("Error: ")[2]
    wait_until(lambda: not said(slurm, "squeue", "-h"), seconds=60)


def test_the_sbatch_example(study, slurm, tmp_path):
    allocation = ["--cpus-per-task=1", "--mem=1G", "--wait", f"--chdir={tmp_path}"]
    script = [ROOT / "scripts" / "run.sbatch", *study.command("out")[1:]]
    subprocess.run(["sbatch", *allocation, *script], env=slurm, check=True, timeout=200)
    study.assert_same(tmp_path / "out")
