"""Several commands in one folder, and results that a user keeps in Python."""

import logging
import shutil

import pandas as pd
import pytest

import detrem_dask
from detrem_dask import InputError, RunError
from detrem_dask.data.results import open_results
from detrem_dask.networks.csnet import correlate
from detrem_dask.networks.modules.reference_levels import reference_levels
from tests.support import DECONVOLUTION, cli, mixture, saved, table

BULK, REFERENCE = DECONVOLUTION / "bulk.tsv", DECONVOLUTION / "reference.h5ad"
FIT = ["deconvolve", "--bulk", BULK, "--reference", REFERENCE]
NETWORK = ["network", "--bulk", BULK, "--normalize", "cpm", "--top-genes", 20, "--threshold", 0.5]


@pytest.fixture
def folder(tmp_path):
    assert cli(*FIT, "--out", tmp_path) == 0
    assert cli(*NETWORK, "--proportions", tmp_path / "rna_fractions.tsv", "--out", tmp_path) == 0
    return tmp_path


def test_new_proportions_are_not_credited_with_an_old_network(folder, capsys):
    assert cli("status", folder) == 0 and "other proportions" not in capsys.readouterr().err
    assert cli(*FIT, "--out", folder, "--method", "nnls", "--overwrite") == 0
    assert "other proportions" in capsys.readouterr().err
    assert cli("report", folder) == 0
    assert "made from other proportions" in (folder / "report.html").read_text(encoding="utf-8")


def test_a_network_is_not_judged_by_a_deconvolution_that_replaced_its_own(folder):
    def levels():
        results = open_results(str(folder))
        return reference_levels(results, results.network().cell_types, results.network().genes.ids)

    assert levels().notna().any(axis=None)
    assert cli(*FIT, "--out", folder, "--method", "nnls", "--overwrite") == 0
    assert levels().isna().all(axis=None)


def test_a_copy_of_an_earlier_network_is_passed_over(folder, capsys):
    shutil.copytree(folder / "network.zarr", folder / "network_old.zarr")
    (folder / "modules.tsv").touch()
    assert cli(*NETWORK[:-1], 0.2, "--proportions", folder, "--out", folder, "--overwrite") == 0
    assert "was replaced: modules.tsv" in capsys.readouterr().err
    assert open_results(str(folder)).network().store.plan.settings["threshold"] == 0.2


def test_a_changed_table_is_named_and_kept(folder, capsys):
    (folder / "cell_fractions.tsv").write_text("mine")
    assert cli(*FIT, "--out", folder) == 0
    assert "cell_fractions.tsv has been changed" in capsys.readouterr().err
    assert (folder / "cell_fractions.tsv").read_text() == "mine"


def test_a_dry_run_is_refused_where_the_real_one_would_be(folder):
    for options in ([], ["--dry-run"]):
        assert cli(*FIT, "--method", "nnls", "--out", folder, *options) == 2
        assert cli(*FIT, "--out", folder / "network.zarr", *options) == 2
        assert cli(*FIT, "--out", folder / "rna_fractions.tsv", *options) == 2
        assert cli(*FIT, "--out", folder, *options) == 0


def test_a_users_folder_named_like_ours_is_safe(tmp_path):
    (tmp_path / "_work").mkdir()
    (tmp_path / "_work" / "notes.txt").touch()
    assert cli("ingest", BULK, "--out", tmp_path, "--overwrite") == 2
    assert (tmp_path / "_work" / "notes.txt").exists()


def test_another_commands_success_does_not_finish_a_failed_one(tmp_path, monkeypatch):
    def fail(*_):
        raise RunError("Lost")

    network = [*NETWORK, "--proportions", DECONVOLUTION / "truth.tsv", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(correlate, "correlate_tile", fail)
        assert cli(*network) == 1
    assert cli(*FIT, "--out", tmp_path) == 0 and cli("status", tmp_path) == 1
    assert cli(*network) == 0 and cli("status", tmp_path) == 0


def test_a_refit_takes_the_networks_samples_and_proportions(tmp_path, caplog):
    caplog.set_level(logging.INFO, "detrem_dask")
    some = table(DECONVOLUTION / "truth.tsv").iloc[:12, :2]
    some = saved(some.div(some.sum(axis=1), axis=0), tmp_path / "some.tsv")
    assert cli(*FIT, "--out", tmp_path) == 0
    assert cli(*NETWORK, "--proportions", some, "--intersect-samples", "--out", tmp_path) == 0
    caplog.clear()
    detrem_dask.plot(tmp_path, genes=list(table(BULK).index[:5]), refit=True)
    assert "Using 12 samples and 2 cell types" in caplog.text


def test_a_cohort_changed_in_python_is_read_as_it_now_is():
    cohort = detrem_dask.ingest(BULK)
    before = detrem_dask.deconvolve(cohort, REFERENCE).cell_fraction
    cohort.expression.values[:] = cohort.expression.values[::-1].copy()
    after = detrem_dask.deconvolve(cohort, REFERENCE).cell_fraction
    assert after.values == pytest.approx(before.values[::-1])
    with pytest.raises(InputError, match="shares of RNA"):
        detrem_dask.network(cohort, after, normalize="cpm")


def test_a_lazy_result_never_shows_its_replacements_values(tmp_path):
    first = detrem_dask.network(*mixture(), out=tmp_path, threshold=0.5)
    detrem_dask.network(*mixture(), out=tmp_path, threshold=0, overwrite=True)
    with pytest.raises(RunError, match="was replaced"):
        first.correlation.load()


def test_a_misspelt_batch_is_refused():
    bulk, proportions = mixture()
    sheet = pd.DataFrame({"batch": ["Köln", "Ko\u0308ln", "Ulm"] * 40}, proportions.index)
    options = {"samples": sheet, "adjust": "batch", "threshold": 0}
    found = detrem_dask.network(bulk, proportions, **options)
    sheet["batch"] = ["a", "a", "b"] * 40
    assert found.equals(detrem_dask.network(bulk, proportions, **options))
    sheet.iloc[0] = "A"
    with pytest.raises(InputError, match="both 'A' and 'a'"):
        detrem_dask.network(bulk, proportions, **options)
