"""Inputs and outputs on a local S3 server."""

import subprocess
import sys
import time

import fsspec
import pytest
import xarray as xr

import detrem_dask
from detrem_dask.engine.storage import lock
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


def test_a_lease_is_renewed_while_held_and_expires_after_a_kill(s3, monkeypatch):
    script = (
        "import time; from detrem_dask.engine.storage import lock; lock.LEASE_SECONDS = 3\n"
        "with lock.hold('s3://study/lock', 'it'): time.sleep(600)"
    )
    with started(sys.executable, "-c", script) as holder:
        wait_until(lambda: s3.exists("study/lock"), holder)
        time.sleep(4)
        with (
            pytest.raises(detrem_dask.InputError, match="Another run"),
            lock.hold("s3://study/lock", "it"),
        ):
            pass
    time.sleep(3.1)
    with lock.hold("s3://study/lock", "it") as confirm:
        confirm()
    assert not s3.exists("study/lock")
