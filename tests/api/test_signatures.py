"""Every public function names its keywords, and its docstring's example runs."""

import doctest
import inspect
from pathlib import Path

import pytest

import detrem_dask
from detrem_dask.api import functions
from tests.support import cli, mixture, saved, table


@pytest.mark.parametrize("name", functions.__all__)
def test_each_keyword_is_named_typed_and_documented(name):
    function = getattr(detrem_dask, name)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation not in (parameter.empty, "Any")
        assert f"\n{parameter.name} : " in inspect.getdoc(function)
    assert " --" not in inspect.getdoc(function) and ">>> " in function.__doc__


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = detrem_dask.simulate_network(".", sample_count=100, two_groups=True)
    saved(cohort.expression.to_pandas().T, "cohort.tsv.gz")
    detrem_dask.simulate_reference("nuclei.h5ad", cell_count=500)
    Path("cohort.zarr").rename("simulated.store")
    Path("study.toml").write_text('bulk="cohort.tsv.gz"\nreference="nuclei.h5ad"\ntop_genes=50')
    Path("sets.gmt").write_text("\t".join(["first", "", *table("cohort.tsv.gz").index[::4]]))
    first = ["deconvolve", "network"]
    for name in [*first, *(name for name in functions.__all__ if name not in first)]:
        for example in doctest.DocTestParser().get_examples(getattr(detrem_dask, name).__doc__):
            exec(example.source, globals())
        if name == "network":
            genes = detrem_dask.open_store("results/network.zarr").gene.values[:10]
            Path("genes.txt").write_text("\n".join(genes))


def test_errors_use_pythons_spelling():
    with pytest.raises(detrem_dask.InputError, match=r"^`fdr` applies only to method='calibrated'"):
        detrem_dask.network(*mixture(), method="csnet", fdr=0.1)
    with pytest.raises(detrem_dask.InputError, match="a/--top-genes does not exist"):
        detrem_dask.ingest("a/--top-genes")


def test_a_repeated_flag_adds_to_a_list_and_is_otherwise_refused(tmp_path, capsys):
    bulk, proportions = (saved(part, tmp_path / f"{i}.tsv") for i, part in enumerate(mixture()))
    command = ["network", "--bulk", bulk, "--proportions", proportions, "--out", tmp_path]
    assert cli(*command, "--threshold", 0.5, "--write-types", "t0", "--write-types", "t2") == 0
    assert detrem_dask.open_store(tmp_path / "network.zarr").cell_type.values.tolist() == [
        "t0",
        "t2",
    ]
    with pytest.raises(SystemExit):
        cli(*command, "--threshold", 0.5, "--threshold", 0.6)
    assert "--threshold is given twice" in capsys.readouterr().err
