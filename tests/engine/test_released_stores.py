"""Stores of format version 1, as its release wrote them, open whole and answer every query."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from tests.support import ROOT, cli

NETWORKS = ["detrem", "csnet", "profiles", "compare", "sensitivity"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests" / "data" / "format-1.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "format-1"


def test_every_array_has_its_values(released):
    expected = json.loads((released / "absolute_sums.json").read_text())
    assert len(expected) == len(list(released.glob("**/*.zarr")))
    for store, sums in expected.items():
        dataset = detrem_dask.open_store(released / store).load()
        found = {name: np.nansum(abs(dataset[name].values.astype(float))) for name in sums}
        assert found == pytest.approx(sums), store


@pytest.mark.parametrize("name", [*NETWORKS, "robust", "bmind", "study", "reference.zarr"])
def test_status_and_the_report(released, name, tmp_path):
    assert cli("status", released / name) == 0
    assert cli("report", released / name, "--out", tmp_path / "report.html") == 0


@pytest.mark.parametrize("name", NETWORKS)
def test_edges_and_modules(released, name, tmp_path):
    top = ["--top", 200] * (name == "csnet")
    assert cli("edges", released / name, *top, "--out", tmp_path / "edges.tsv") == 0
    assert cli("modules", released / name, "--out", tmp_path / "modules.tsv") == 0
    if listed := {"detrem": "expected_edges.tsv", "csnet": "expected_csnet_edges.tsv"}.get(name):
        found, expected = (
            pd.read_csv(p, sep="\t") for p in (tmp_path / "edges.tsv", released / listed)
        )
        keys = ["cell_type", "gene_a", "gene_b"]
        pd.testing.assert_frame_equal(
            *(t.sort_values(keys, ignore_index=True) for t in (found, expected))
        )


def test_they_serve_as_inputs(released):
    cohort, reference = released / "study" / "cohort.zarr", released / "reference.zarr"
    for name, reuse in (("detrem", "penalty"), ("robust", "bias")):
        fit = detrem_dask.deconvolve(cohort, reference, method=name, **{reuse: released / name})
        before = detrem_dask.open_store(released / name / "deconvolution.zarr")
        assert fit.rna_fraction.values == pytest.approx(before.rna_fraction.values, abs=1e-6)
