"""PBS, SGE and LSF, whose commands are stood in for by scripts."""

import os
import shlex
import uuid
from pathlib import Path

import pytest

import detrem_dask
from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine import open_job, resources
from detrem_dask.engine.batch_systems import SYSTEMS
from tests.support import mixture

TABLE = {"cores": 4, "memory": "8GB", "queue": "long", "scheduler_options": {"host": "127.0.0.1"}}


def table(system, **more):
    return {"system": system, **TABLE, **({"lsf_units": "mb"} if system == "lsf" else {}), **more}


@pytest.mark.parametrize(
    ("system", "requests"),
    [
        ("slurm", ["#SBATCH --cpus-per-task=4", "--mem=8G"]),
        ("pbs", ["#PBS -l select=1:ncpus=4:mem="]),
        ("sge", ["#$ -pe smp 4", "#$ -l mem_free=1908M"]),
        ("lsf", ["#BSUB -n 4", "#BSUB -M 8000"]),
    ],
)
def test_job_scripts_when_the_results_are_on_an_object_store(
    tmp_path, monkeypatch, system, requests
):
    (here := tmp_path / "a b").mkdir()
    monkeypatch.chdir(here)
    with open_job(ComputeOptions(cluster=table(system), out=f"memory://{uuid.uuid4()}")) as job:
        batch = job.runner.scheduler
        assert batch.capacity == resources.Capacity(4, 1, 2_000_000_000)
        with batch.make_cluster() as cluster:
            script = batch.make_job(cluster, "job1").job_script()
        words = shlex.split(script.splitlines()[-1])
        key = Path(words[words.index("--tls-key") + 1])
        assert key.parents[1] == here and "PRIVATE KEY" in key.read_text()
        assert key.stat().st_mode & 0o077 == 0
    wanted = ["long", "tls://127.0.0.1", "--nworkers 4", "--nthreads 1", "--lifetime 1620s"]
    assert not [text for text in wanted + requests if text not in script]
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("system", "walltime", "seconds"),
    [
        ("slurm", 90, 5400),
        ("slurm", "10:30", 630),
        ("slurm", "2-03", 183_600),
        ("slurm", "1-00:30:05", 88_205),
        ("slurm", "UNLIMITED", None),
        ("pbs", "48:00:00", 172_800),
        ("sge", 600, 600),
        ("lsf", "04:30", 16_200),
    ],
)
def test_walltimes(system, walltime, seconds):
    assert SYSTEMS[system].seconds(walltime) == seconds


@pytest.mark.parametrize(
    ("system", "commands", "cause"),
    [
        ("lsf", {"bsub": "echo Bad queue >&2; exit 255"}, "rejected a job:\nBad queue"),
        ("pbs", {"qsub": "echo Over quota >&2; exit 1"}, "rejected a job:\nOver quota"),
        ("pbs", {"qsub": 'bash "$1"; echo 7.server'}, "/no/python: No such file"),
        (
            "pbs",
            {"qsub": "echo 7.server", "qstat": "echo 7.serv me q n 1 1 4 8gb 1:00 C --"},
            ": C",
        ),
        ("sge", {"qsub": "echo Your job 7", "qstat": "echo '  7 0.5 dask me Eqw 01/04'"}, ": Eqw"),
        ("lsf", {"bsub": "echo 'Job <7> is submitted'", "bjobs": "echo 7 me EXIT long"}, ": EXIT"),
    ],
)
def test_jobs_that_never_work_end_the_run(tmp_path, monkeypatch, system, commands, cause):
    for name, script in (dict.fromkeys(["qdel", "bkill"], "") | commands).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(detrem_dask.RunError, match=cause):
        detrem_dask.network(*mixture(), method="csnet", cluster=table(system, python="/no/python"))
    assert not list(tmp_path.glob("detrem-*"))
