"""No copy of users' data outlives its use, and a later run clears what a kill left."""

import gc
import logging
import signal
import subprocess
import sys
import tempfile
import time
import weakref

import pytest

import detrem_dask
from detrem_dask.api import calls
from detrem_dask.engine.storage import creating, leftovers
from tests.support import cli, mixture, saved

QUICK = {"method": "csnet", "threshold": 0.3}
KILLED = """
import os, sys
from detrem_dask.engine.storage import creating, leftovers
folder = leftovers.TemporaryFolder(sys.argv[1])
(folder.path / "cohort").touch()
with creating(sys.argv[2], overwrite=False) as partial:
    partial.write_text("half")
    os._exit(9)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_a_later_run_clears_what_the_dead_left_and_nothing_else(temporary, tmp_path):
    (temporary / "detrem-notes").mkdir()
    subprocess.run([sys.executable, "-c", KILLED, temporary, tmp_path / "a.tsv"])
    assert len(list(temporary.iterdir())) == 2 and len(list(tmp_path.glob(".*.partial"))) == 1
    with (
        leftovers.TemporaryFolder() as living,
        creating(tmp_path.as_posix() + "/b", overwrite=False) as b,
    ):
        b.touch()
        detrem_dask.ingest(mixture()[0], out=tmp_path / "c.zarr")
        assert set(temporary.iterdir()) == {living, temporary / "detrem-notes"}
        assert list(tmp_path.glob(".*.partial")) == [b]


def test_another_machines_partial_file_goes_once_the_file_is_whole(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(leftovers, "_machine", lambda: "0" * 8)
        same, other = (tmp_path / leftovers.partial_name(name) for name in "ab")
    same.touch(), other.touch()
    with creating(str(tmp_path / "a"), overwrite=False) as partial:
        partial.touch()
    assert set(tmp_path.iterdir()) == {tmp_path / "a", other}


def test_a_temporary_result_lasts_as_long_as_its_dataset(temporary, monkeypatch):
    monkeypatch.setattr(calls, "_LOADED_BYTES", 0)
    part = detrem_dask.network(*mixture(), **QUICK).correlation[0]
    gc.collect()
    assert part.values.max() == 1 and not list(temporary.glob("*/detrem-work"))
    del part
    gc.collect()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_run(tmp_path, number):
    class Once(logging.Filter):
        def filter(self, record):
            log.removeFilter(self)
            weakref.finalize(Once(), signal.raise_signal, number)
            time.sleep(0.2)
            return True

    log = logging.getLogger("detrem_dask.data.ingest")
    log.addFilter(Once())
    before = signal.signal(number, signal.SIG_DFL)
    try:
        bulk = saved(mixture()[0], tmp_path / "b.tsv")
        assert cli("ingest", bulk, "--out", tmp_path / "c.zarr") == 128 + number
    finally:
        signal.signal(number, before)
    assert not (tmp_path / "c.zarr" / "zarr.json").exists()
