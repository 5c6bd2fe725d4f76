import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import detrem_dask
from detrem_dask.engine.storage.finished import open_finished
from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.truth_store import TrueNetwork
from detrem_dask.simulate.type_means import synthetic_profiles
from tests.support import DECONVOLUTION, cli, opened, table

REFERENCE = DECONVOLUTION / "reference.h5ad"
STUDY = ("--sample-count", 150, "--gene-count", 1100, "--seed", 3, "--two-groups", "--batches", 2)


def test_a_stored_study_equals_the_one_in_memory_on_any_scheduler(tmp_path):
    expected = realistic_cohort(synthetic_profiles(1100, 5, 3), 150, 3, groups=2, batches=2)
    for name, compute in {"threads": (), "processes": ("--workers", 2)}.items():
        assert cli("simulate", "network", *STUDY, *compute, "--out", tmp_path / name) == 0
        cohort = opened(tmp_path / name / "cohort.zarr")
        np.testing.assert_array_equal(cohort["expression"], expected.expression())
    np.testing.assert_array_equal(cohort["gene_total"], expected.expression().sum(axis=0))
    np.testing.assert_array_equal(cohort["sample_total"], expected.expression().sum(axis=1))
    folder = tmp_path / name
    np.testing.assert_array_equal(table(folder / "true_rna_fractions.tsv"), expected.proportions)
    assert table(folder / "samples.tsv").to_dict("list") == expected.sample_sheet()
    truth, rows = open_finished(str(folder / "truth.zarr")), slice(0, 200)
    for group in range(2):
        stored = TrueNetwork(truth, truth.labels("group")[group]).truth.correlation(rows)
        np.testing.assert_array_equal(stored, expected.truth(group).correlation(rows))
    assert opened(folder / "truth.zarr").nbytes < 8 * 1100**2 / 10


def test_a_rerun_repairs_and_other_settings_need_overwrite(tmp_path):
    command = ("simulate", "bulk", "--sample-count", 200, "--gene-count", 50, "--out", tmp_path)
    assert cli(*command, "--dry-run") == 0
    assert not list(tmp_path.iterdir())
    assert cli(*command) == 0
    before = opened(tmp_path / "cohort.zarr")["expression"]
    (tmp_path / "cohort.zarr/expression/c/1/0").unlink()
    assert cli(*command, "--seed", 1) == 2
    assert cli(*command) == 0
    assert opened(tmp_path / "cohort.zarr")["expression"].equals(before)
    fractions = table(tmp_path / "true_rna_fractions.tsv")
    assert cli(*command, "--seed", 1, "--overwrite") == 0
    assert not opened(tmp_path / "cohort.zarr")["expression"].equals(before)
    assert not table(tmp_path / "true_rna_fractions.tsv").equals(fractions)


def test_unbiased_mixtures_of_a_reference_deconvolve_back(tmp_path):
    detrem_dask.simulate_bulk(tmp_path, reference=REFERENCE, sample_count=30)
    fit = detrem_dask.deconvolve(tmp_path / "cohort.zarr", REFERENCE, method="music")
    assert detrem_dask.evaluate(fit, truth=tmp_path).loc["(pooled)", "rmse"] < 0.03


def test_a_cohorts_bias_multiplies_the_profiles_before_they_are_normalised(tmp_path):
    cells = anndata.read_h5ad(REFERENCE)
    totals = cells.to_df().groupby(cells.obs["cell_type"], observed=True).sum().astype(float)
    bias = pd.Series(np.random.default_rng(0).lognormal(size=cells.n_vars), cells.var_names)
    bias.iloc[:20] = 0
    real = pd.DataFrame({f"s{n}": n * bias * totals.sum() for n in (1, 2, 3)}).iloc[:19:-1]
    cohort = detrem_dask.simulate_bulk(
        tmp_path, reference=REFERENCE, bias_cohort=real, sample_count=5
    )["expression"].to_pandas()
    profiles = (totals * bias).div(totals @ bias, axis=0)
    expected = (table(tmp_path / "true_rna_fractions.tsv") @ profiles).mul(
        cohort.sum(axis=1), axis=0
    )
    assert set(cohort) == set(expected.columns[expected.any()])
    assert ((cohort - expected[cohort.columns]).abs() <= 6 * np.sqrt(cohort + 1)).all(axis=None)


def test_a_realistic_cohort_takes_a_references_genes_and_types(tmp_path):
    cohort = detrem_dask.simulate_network(
        tmp_path, reference=REFERENCE, gene_count=40, sample_count=9
    )
    cells = anndata.read_h5ad(REFERENCE)
    assert len(set(cohort["gene"].values) & set(cells.var_names)) == 40
    counts = cells.obs["cell_type"].value_counts()
    assert counts[list(table(tmp_path / "true_rna_fractions.tsv"))].is_monotonic_decreasing


def test_the_reference_is_sparse_complete_and_repeatable(tmp_path):
    size = ("--cell-count", 2500, "--gene-count", 300, "--type-count", 15, "--reads-per-cell", 100)
    first, second = tmp_path / "a.h5ad", tmp_path / "b[1].h5ad"
    assert cli("simulate", "reference", *size, "--out", first, "--dry-run") == 0
    assert not list(tmp_path.iterdir())
    assert cli("simulate", "reference", *size, "--out", first) == 0
    assert cli("simulate", "reference", *size, "--out", second, "--workers", 2) == 0
    cells = anndata.read_h5ad(first)
    assert sp.issparse(cells.X) and cells.shape == (2500, 300) and cells.X.has_canonical_format
    assert (cells.X != anndata.read_h5ad(second).X).nnz == 0
    groups = pd.crosstab(cells.obs["subject"], cells.obs["cell_type"])
    assert groups.shape == (8, 15) and groups.all(axis=None)
    content = second.read_bytes()
    assert cli("simulate", "reference", *size, "--out", second) == 0
    assert cli("simulate", "reference", *size, "--out", second, "--seed", 1) == 2
    assert second.read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bulk", "--ranges", "type_1=0.5"), "TYPE=LOW:HIGH"),
        (("bulk", "--ranges", "type_1=0.5:0.2"), "LOW ≤ HIGH"),
        (("bulk", "--ranges", "neuron=0:0.2"), "'neuron'"),
        (("bulk", "--ranges", "type_1=0:0.2"), "all but one"),
        (("bulk", "--type-count", 3, "--ranges", "type_1=0:0.6,type_2=0:0.6"), "sum to 1.2"),
        (("bulk", "--bias-cohort", REFERENCE), "--reference"),
        (("network", "--design", "ma1", "--heavy-tails"), "--design realistic"),
        (("network", "--lost-modules", 2), "--two-groups"),
        (("network", "--reference", REFERENCE, "--gene-count", 9999), "the reference expresses"),
        (("reference",), ".h5ad"),
        (("reference", "--cell-count", 10), "at least 40"),
    ],
)
def test_bad_options_are_named(arguments, message, tmp_path, capsys):
    assert cli("simulate", *arguments, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out/cohort.zarr").exists()
