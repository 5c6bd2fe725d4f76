"""Reuse, replacement, repair and refusal, in one folder."""

import errno
import shutil
from pathlib import Path

import pytest

import detrem_dask
from detrem_dask import limits
from detrem_dask.engine.storage import files
from tests.support import cli, mixture, opened, saved
from tests.survival.study import records


@pytest.fixture
def out(study, tmp_path):
    return Path(shutil.copytree(study.undisturbed, tmp_path / "out"))


def redone(out, before):
    return {key[0].partition("-")[0] for key, _ in records(out).items() - before.items()}


def test_a_finished_run_repeats_nothing(study, out):
    before = records(out)
    assert cli(*study.command(out, "--memory-limit", "900MB")) == 0
    assert records(out) == before


def test_a_changed_setting_needs_overwrite_and_redoes_only_its_stages(study, out, capsys):
    config, before = study.configured(out / "mine.toml", "seed = 1"), records(out)
    (out / "network.zarr" / "notes.txt").write_text("mine")
    assert cli("run", config, "--out", out) == 2
    assert "differs in seed" in capsys.readouterr().err
    study.assert_same(out)
    assert cli("run", config, "--out", out, "--overwrite") == 0
    assert redone(out, before) == {"moments", "search", "network"}
    assert (out / "network.zarr" / "notes.txt").read_text() == "mine" and config.exists()
    assert len(list(out.glob("detrem-work/search-*"))) == 1


def test_changed_content_under_the_same_name_is_not_mistaken(tmp_path):
    bulk, proportions = mixture()
    options = {"method": "csnet", "threshold": 0, "out": tmp_path / "out"}
    detrem_dask.network(saved(bulk, tmp_path / "bulk.tsv"), proportions, **options)
    bulk.iloc[0] = bulk.iloc[0, ::-1].to_numpy()
    saved(bulk, tmp_path / "bulk.tsv")
    with pytest.raises(detrem_dask.InputError, match="differs in bulk"):
        detrem_dask.network(tmp_path / "bulk.tsv", proportions, **options)
    found = detrem_dask.network(tmp_path / "bulk.tsv", proportions, overwrite=True, **options)
    assert found.equals(detrem_dask.network(bulk, proportions, method="csnet", threshold=0))


def test_files_that_are_not_ours_are_never_replaced(study, tmp_path):
    (tmp_path / "deconvolution.zarr").mkdir()
    (tmp_path / "deconvolution.zarr" / "thesis.txt").write_text("mine")
    assert cli(*study.command(tmp_path, "--overwrite")) == 2
    assert cli("ingest", study.folder / "bulk.tsv", "--out", tmp_path, "--overwrite") == 2
    assert [p.name for p in tmp_path.glob("deconvolution.zarr/*")] == ["thesis.txt"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [Path.unlink, flip_a_bit])
@pytest.mark.parametrize(
    "pattern",
    [
        "network.zarr/correlation/c/0/2/1",
        "network.zarr/gene_a/c/0",
        "network.zarr/zarr.json",
        "network.zarr/_work/plan.json",
        "network.zarr/_work/tile/3.npy",
        "deconvolution.zarr/rna_fraction/c/0/0",
        "detrem-work/cohort-*/expression/c/1/1",
        "detrem-work/search-*/_work/records/tile/5",
    ],
)
def test_damage_is_found_and_repaired(study, out, capsys, pattern, damage):
    before, (path,) = records(out), out.glob(pattern)
    damage(path)
    assert cli("status", out) == 1
    if "/c/" in pattern:
        assert pattern.partition("/")[2].partition("*/")[2] in capsys.readouterr().out
    if "correlation" in pattern:
        with pytest.raises(detrem_dask.DamagedStoreError, match="again to repair"):
            detrem_dask.open_store(out / "network.zarr").correlation.load()
    if pattern.endswith(".npy"):
        assert cli("edges", out, "--out", out / "edges.tsv") == 1
    assert cli(*study.command(out)) == 0
    study.assert_same(out)
    if not pattern.endswith("plan.json"):
        assert len(records(out).items() - before.items()) <= 1


def test_plain_xarray_never_reads_a_lost_tile_as_no_edges(out):
    (out / "network.zarr/correlation/c/0/2/1").unlink()
    assert opened(out / "network.zarr").correlation[0, 32:48, 16:32].isnull().all()


def test_results_stand_without_the_work_folder(study, out):
    shutil.rmtree(out / "detrem-work")
    study.assert_same(out)
    assert cli(*study.command(out)) == 0


def test_a_full_disk_is_named_and_the_run_resumes(study, tmp_path, monkeypatch, capsys):
    write = files.write

    def full(location, content):
        if "/network-" in location and location.endswith("9.npy"):
            raise OSError(errno.ENOSPC, "No space left on device", location)
        write(location, content)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", full)
        assert cli(*study.command(tmp_path)) == 1
    assert "The disk is full" in capsys.readouterr().err
    assert cli(*study.command(tmp_path)) == 0
    study.assert_same(tmp_path)


def test_jobs_that_cannot_fit_are_refused_with_both_numbers(study, tmp_path, monkeypatch, capsys):
    assert cli(*study.command(tmp_path, "--memory-limit", "100MB")) == 2
    assert "MB a worker, and the limit is 100 MB" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(files, "free_bytes", lambda _: 1_000_000)
        assert cli(*study.command(tmp_path)) == 2
    assert "needs about 5 MB of disk" in (log := capsys.readouterr().err) and "1 MB free" in log
    monkeypatch.setitem(limits.LIMITS, "samples", 200)
    assert cli(*study.command(tmp_path)) == 2
    assert "260 samples, and the limit is 200" in capsys.readouterr().err
