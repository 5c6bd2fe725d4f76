"""Runs that are killed or stopped lose nothing finished, and show nothing unfinished."""

import itertools
import os
import random
import signal

import psutil
import pytest
import xarray as xr

from detrem_dask.engine.storage import files
from tests.support import cli, opened
from tests.survival.study import (
    RESULTS,
    family,
    is_searching,
    kill_group,
    records,
    running,
    wait_until,
)


def assert_only_finished_stores_open(out, *versions):
    for name in RESULTS:
        try:
            found = opened(out / name)
        except FileNotFoundError:
            continue
        assert any(found.identical(version[name]) for version in versions)


def test_kill_9_at_twenty_moments(study, tmp_path):
    total = len(records(study.undisturbed))
    moments = sorted([*random.Random(0).sample(range(1, total), 19), total])
    # Four runs, each killed five times on its way
    for run in range(4):
        out, finished = tmp_path / str(run), {}
        for moment in moments[run::4]:
            with running(*study.command(out)) as process:
                wait_until(lambda m=moment, o=out: len(records(o)) >= m, process)
                kill_group(process)
            assert_only_finished_stores_open(out, study.expected)
            if not (out / "network.zarr" / "zarr.json").exists():
                assert cli("status", out) == 1
            finished = records(out) | finished
        assert cli(*study.command(out)) == 0
        study.assert_same(out)
        assert finished.items() <= records(out).items()


class Died(BaseException):
    pass


def test_dying_at_each_step_of_replacing_a_result(study, tmp_path, monkeypatch):
    """The old network stays whole until the new one is, and a rerun always ends the swap."""
    out = tmp_path / "out"
    configs = [
        study.configured(tmp_path / f"{i}.toml", f"threshold = {i / 4}\nwrite_types = 't0'\n")
        for i in (1, 2)
    ]
    for config in configs:
        config.write_text(config.read_text().replace("= 96", "= 8"))
    versions = []
    for config in configs:
        assert cli("run", config, "--out", out, "--overwrite") == 0
        versions.append({name: opened(out / name) for name in RESULTS})
    real = {name: getattr(files, name) for name in ("move", "remove")}
    for count, step in enumerate(itertools.count(0, 3)):
        calls = itertools.count()

        def dying(name, *paths, calls=calls, step=step):
            if "network.zarr" in paths[-1] and next(calls) >= step:
                raise Died
            return real[name](*paths)

        command = ["run", configs[count % 2], "--out", out, "--no-report"]
        with monkeypatch.context() as patch:
            for name in real:
                patch.setattr(files, name, lambda *paths, n=name, f=dying: f(n, *paths))
            try:
                assert cli(*command, "--overwrite") == 0
                break
            except Died:
                pass
        if step == 0:
            xr.testing.assert_identical(opened(out / "network.zarr"), versions[1]["network.zarr"])
        assert_only_finished_stores_open(out, *versions)
        assert cli(*command, "--overwrite") == 0
        assert opened(out / "network.zarr").identical(versions[count % 2]["network.zarr"])
    assert count > 5


@pytest.mark.parametrize(
    ("number", "send", "options"),
    [
        (signal.SIGINT, os.killpg, []),
        (signal.SIGINT, os.killpg, ["--workers", 2]),
        (signal.SIGTERM, os.kill, ["--workers", 2]),
    ],
)
def test_a_signal_stops_everything_and_says_how_to_resume(study, tmp_path, number, send, options):
    with running(*study.command(tmp_path, *options)) as process:
        wait_until(lambda: is_searching(tmp_path), process)
        everyone = family(process)
        listening = [c for p in everyone for c in p.net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip for c in listening} == ({"127.0.0.1"} if options else set())
        send(process.pid, number)
        log = process.communicate(timeout=60)[1]
        assert process.returncode == 128 + number
        assert f"detrem-dask run {study.config} --out {tmp_path}" in log and "Traceback" not in log
        _, alive = psutil.wait_procs(everyone[1:], timeout=10)
        assert all(p.status() == psutil.STATUS_ZOMBIE for p in alive)
    finished = records(tmp_path)
    assert cli(*study.command(tmp_path, "--memory-limit", "3GB")) == 0
    study.assert_same(tmp_path)
    assert finished.items() <= records(tmp_path).items()


def test_a_second_run_is_refused_while_the_first_lives(study, tmp_path, capsys):
    with running(*study.command(tmp_path)) as process:
        wait_until(lambda: is_searching(tmp_path), process)
        process.send_signal(signal.SIGSTOP)
        assert cli(*study.command(tmp_path)) == 2
        assert "Another run is writing" in capsys.readouterr().err
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    study.assert_same(tmp_path)
