"""Inputs and outputs on a local S3 server."""

import errno
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import botocore.exceptions
import fsspec
import pytest
import s3fs
import xarray as xr

import detrem_dask
from detrem_dask.engine.storage import fetched, files, lock, of_source, remote_systems
from tests.support import cli, opened
from tests.survival.study import RESULTS, accepts, free_port, started, wait_until


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    with (
        started(*command, stderr=subprocess.DEVNULL) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        wait_until(lambda: accepts(port), server)
        system = fsspec.filesystem("s3", use_listings_cache=False)
        system.mkdir("study")
        yield system


def test_a_whole_run_with_repair_and_replacement(study, s3, tmp_path):
    for name in ("bulk.tsv", "reference.h5ad"):
        s3.put_file(str(study.folder / name), f"study/{name}")
    config = tmp_path / "study.toml"
    local = study.config.read_text().replace("= 96", "= 24")
    config.write_text(local)
    assert cli("run", config, "--out", tmp_path) == 0
    config.write_text(local.replace(str(study.folder), "s3://study"))
    out = "s3://study/out"
    assert cli("run", config, "--out", out, "--workers", 1) == 0

    s3.rm_file("study/out/network.zarr/correlation/c/0/1/0")
    assert cli("status", out) == 1
    assert cli("run", config, "--out", out) == 0
    for name in RESULTS:
        xr.testing.assert_equal(opened(f"{out}/{name}"), opened(tmp_path / name))
    assert s3.cat("study/out/rna_fractions.tsv") == (tmp_path / "rna_fractions.tsv").read_bytes()
    assert cli("edges", out, "--out", f"{out}/edges.tsv") == 0
    assert s3.cat("study/out/edges.tsv").count(b"\n") == 1 + len(detrem_dask.edges(tmp_path))

    config.write_text(config.read_text() + "threshold = 0.5\n")
    assert cli("run", config, "--out", out) == 2
    assert cli("run", config, "--out", out, "--overwrite") == 0
    fsspec.filesystem("s3").clear_instance_cache()  # Plain xarray remembers listings.
    assert "search_error" not in opened(f"{out}/network.zarr")
    assert cli("status", out) == 0


def test_a_folder_is_known_by_its_files_bytes(s3, tmp_path):
    for marker in ("folder/", "folder/in/"):
        s3.call_s3("put_object", Bucket="study", Key=marker, Body=b"")
    found = []
    for content in (b"1", b"1", b"2"):
        time.sleep(1.01 * (len(found) == 1))  # S3's times are whole seconds.
        s3.pipe_file("study/folder/in/a.tsv", content)
        found.append(of_source("s3://study/folder"))
    assert found[0] == found[1] != found[2]
    with fetched("s3://study/folder") as local:
        assert [path.name for path in sorted(Path(local).rglob("*"))] == ["in", "a.tsv"]


def test_an_outage_is_outlasted_or_named_in_one_line(s3, monkeypatch, capsys):
    call, failures = s3fs.S3FileSystem._call_s3, [2]

    async def failing(*arguments, **options):
        failures[0] -= 1
        if failures[0] >= 0:
            raise botocore.exceptions.EndpointConnectionError(endpoint_url="the mock")
        return await call(*arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", failing)
    monkeypatch.setattr(remote_systems, "PAUSE_SECONDS", (0, 0))
    files.write("s3://study/kept", b"1")
    assert files.read("s3://study/kept") == b"1"
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.6)
    with lock.hold("s3://study/outage/lock", "it"):
        began, failures[0] = s3.modified("study/outage/lock.1"), 3
        wait_until(lambda: failures[0] < 0, seconds=20)
        wait_until(lambda: s3.modified("study/outage/lock.1") > began, seconds=20)
    failures[0] = 10**6
    assert cli("status", "s3://study/out") == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: Cannot reach s3://study/out")


@pytest.fixture(params=["s3", "no flock"])
def leased(request, tmp_path, monkeypatch):
    """The lock of a folder that has none from the operating system."""

    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    if request.param == "s3":
        request.getfixturevalue("s3")
        return f"s3://study/{tmp_path.name}/lock"
    monkeypatch.setattr("fcntl.flock", refuse)
    return str(tmp_path / "lock")


def test_one_run_takes_over_a_killed_runs_lease_and_keeps_it(leased):
    files.write(f"{leased}.1", b"killed on another node")
    refused = threading.Semaphore(0)

    def contend(_):
        try:
            with lock.hold(leased, "it") as confirm:
                assert all(refused.acquire(timeout=30) for _ in range(3))
                with (
                    pytest.raises(detrem_dask.InputError, match="Another"),
                    lock.hold(leased, "it"),
                ):
                    pass
                confirm()
                return True
        except detrem_dask.InputError:
            refused.release()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) == 1
    assert not files.names(leased.removesuffix("/lock"))
