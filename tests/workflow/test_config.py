"""`run`, its config file, and the command line's contract."""

import shutil

import numpy as np
import pytest
import xarray as xr

import detrem_dask
from detrem_dask.commands import COMMANDS
from detrem_dask.workflow.config import read_config
from tests.support import DECONVOLUTION, ROOT, cli, opened, table

CONFIG = """# Müller's study
bulk = "bulk.tsv"
reference = "reference.h5ad"
out = "results"

[network]
method = "csnet"
normalize = "cpm"
top_genes = 20
"""


@pytest.fixture
def study(tmp_path):
    for name in ("bulk.tsv", "reference.h5ad"):
        shutil.copy(DECONVOLUTION / name, tmp_path)
    (tmp_path / "study.toml").write_text(CONFIG, encoding="utf-8")
    return tmp_path


def test_run_equals_deconvolve_then_network(study, capsys):
    assert cli("run", study / "study.toml") == 0
    assert "robust regression" in (study / "results" / "report.html").read_text(encoding="utf-8")
    apart = study / "apart"
    common = ["--bulk", study / "bulk.tsv", "--out", apart]
    network = ["network", *common, "--method", "csnet", "--normalize", "cpm", "--top-genes", 20]
    assert cli("deconvolve", *common, "--reference", study / "reference.h5ad") == 0
    assert cli(*network, "--proportions", apart / "cell_fractions.tsv") == 2
    assert f"{apart}/rna_fractions.tsv" in capsys.readouterr().err
    assert cli(*network, "--proportions", apart) == 0
    assert cli(*network, "--proportions", apart / "rna_fractions.tsv") == 0  # The same result
    for name in ("deconvolution.zarr", "network.zarr"):
        xr.testing.assert_identical(opened(apart / name), opened(study / "results" / name))
    stored = opened(apart / "network.zarr").attrs
    assert stored["format_version"] == 1 and stored["settings"]["seed"] == 0
    assert stored["package_version"] == detrem_dask.__version__ and stored["inputs"]["bulk"]


def test_the_published_config_gives_the_r_packages_numbers(real_data, tmp_path):
    brain, panel = real_data / "brain", real_data / "brain" / "panel"
    published = (ROOT / "configs" / "published.toml").read_text(encoding="utf-8")
    given = f"split = '{panel / 'split.tsv'}'\nproportions = '{panel / 'proportions.tsv'}'\n"
    (tmp_path / "panel.toml").write_text(published + given, encoding="utf-8")
    network = detrem_dask.run(tmp_path / "panel.toml", bulk=panel / "bulk.tsv", out=tmp_path / "a")
    curve = table(panel / "expected" / "wls_search.tsv")
    found = network["network"].search_error.to_pandas().T[curve.columns]
    np.testing.assert_allclose(found, curve, atol=1e-6, rtol=0)

    (tmp_path / "whole.toml").write_text(published + "top_genes = 10\n", encoding="utf-8")
    inputs = {"bulk": brain / "cohort.tsv.gz", "reference": brain / "reference.h5ad"}
    whole = detrem_dask.run(tmp_path / "whole.toml", out=tmp_path / "b", **inputs)
    expected = table(brain / "expected" / "cohort" / "detrem.tsv")
    found = whole["deconvolution"].cell_fraction.to_pandas().loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.name)
def test_example_configs_parse(path):
    deconvolution, network = read_config(str(path), {"bulk": "b", "reference": "r"})
    assert deconvolution.bulk == network.bulk == ("b",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_configs_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "study.toml"
    path.write_text(CONFIG.replace("bulk.tsv", "Müller.tsv"), encoding=encoding, newline=newline)
    _, network = read_config(str(path), {})
    assert (network.bulk, network.top_genes) == ((str(tmp_path / "Müller.tsv"),), 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG + "treshold = 0.2", "Did you mean 'threshold'?"),
        (CONFIG.replace("[network]", "[netwrok]"), "Did you mean 'network'?"),
        (CONFIG + "variant = 'c'", "belongs under [deconvolve]"),
        (CONFIG + "workers = 2", "to the top"),
        ("method = 'music'\n" + CONFIG, "under [deconvolve] or [network]"),
        (CONFIG + "threshold = 2", "--threshold is 2"),
        (CONFIG + 'genes = "C:\\data\\genes.txt"', "backslashes"),
        (CONFIG + "genes = 3", "must be a path"),
        (CONFIG.replace('reference = "reference.h5ad"', ""), "--reference is required"),
        (CONFIG.replace("bulk.tsv", "lost.tsv"), "lost.tsv does not exist"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(study, capsys, text, message):
    (study / "study.toml").write_text(text, encoding="utf-8")
    assert cli("run", study / "study.toml") == 2
    assert message in capsys.readouterr().err
    assert not (study / "results" / "network.zarr").exists()


def test_a_dry_run_prints_the_plan_and_writes_nothing(study, capsys):
    assert cli("run", study / "study.toml", "--dry-run", "--memory-limit", "1GB") == 0
    output = capsys.readouterr()
    assert "Correlations: 1 tiles of 20 × 20 genes; memory" in output.out
    assert "λ search" in output.out and "disk" in output.out
    assert "donor4" in output.err and "share 580 genes" in output.err
    assert not (study / "results").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_a_function(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(*name.split(), "--help")
    assert COMMANDS[name].summary[:30] in capsys.readouterr().out
    assert callable(COMMANDS[name].function)
