"""`network --method calibrated`, against planted truth."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import detrem_dask
from detrem_dask import InputError, network
from detrem_dask.simulate.chains import chain_cohort
from tests.networks.calibrated.cohorts import called, simulated, tables, with_donors
from tests.support import cli, mixture, opened, saved, table

REFITTED = "uses its own refitted"


@pytest.fixture(autouse=True)
def _hear_progress(caplog):
    caplog.set_level(logging.INFO, "detrem_dask")


@pytest.fixture(scope="module")
def study():
    cohort = simulated()
    bulk, proportions = tables(cohort)
    return bulk, proportions, cohort.truth().correlation(), network(bulk, proportions)


def test_the_default_finds_more_than_csnet_and_keeps_its_rate(study):
    bulk, proportions, truth, result = study
    found, false_share = called(result.correlation, truth)
    assert found[0] > 0.9
    assert false_share < 0.08
    published = network(bulk, proportions, method="csnet")
    ours, theirs = (np.linalg.norm(r.correlation - truth, axis=(1, 2)) for r in (result, published))
    assert ours[0] < theirs[0] / 2
    assert (ours <= theirs).all()
    for own in (result, published):
        np.testing.assert_allclose(own.mean_proportion, proportions.mean())


def test_each_edge_has_its_errors_and_q_value(study):
    *_, truth, result = study
    values = result.correlation.values
    is_edge = (values != 0) & ~np.eye(len(truth[0]), dtype=bool)
    np.testing.assert_array_equal(values, values.transpose(0, 2, 1))
    assert np.abs(values).max() == 1
    for name in ("q_value", "standard_error", "null_standard_error"):
        np.testing.assert_array_equal(np.isfinite(result[name]), is_edge)
    assert result.q_value.max() <= 0.05
    is_covered = np.abs(values - truth) < 2 * result.standard_error.values
    assert is_covered[is_edge].mean() > 0.9
    assert (np.diff(result.typical_detectable_correlation) > 0).all()
    assert (result.detectable_correlation <= result.typical_detectable_correlation).all()


def test_a_lower_rate_keeps_the_edges_with_lower_q_values(study):
    bulk, proportions, _, result = study
    strict = network(bulk, proportions, fdr=0.01)
    xr.testing.assert_equal(strict.q_value, result.q_value.where(result.q_value <= 0.01))


@pytest.mark.parametrize(
    "design", [{}, {"heavy_tails": True}, {"outlier_samples": 8}, {"pure_samples": 6}]
)
def test_no_true_edges_give_none(design):
    result = network(*tables(simulated(modules=0, **design)))
    assert not result.q_value.notnull().any()


def test_outlier_samples_are_named_and_cost_little(study, caplog):
    *_, truth, clean = study
    cohort = simulated(outlier_samples=3)
    found, false_share = called(network(*tables(cohort)).correlation, truth)
    assert false_share < 0.08
    assert (found > 0.9 * called(clean.correlation, truth)[0] - 0.01).all()
    assert all(cohort.samples[i] in caplog.text for i in np.flatnonzero(cohort.is_outlier))


def test_errors_in_proportions_are_refitted(study, caplog):
    bulk, proportions, truth, exact = study
    noisy = (proportions + np.random.default_rng(1).normal(0, 0.04, proportions.shape)).clip(0)
    noisy = noisy.div(noisy.sum(axis=1), axis=0)
    kept = network(bulk, noisy, keep_proportions=True)
    assert called(kept.correlation, truth)[1] < 0.08
    assert "tissue-wide" in kept.module_cell_type
    assert REFITTED not in caplog.text
    found, false_share = called(network(bulk, noisy).correlation, truth)
    assert REFITTED in caplog.text
    assert false_share < 0.08
    assert found[0] > 0.95 * called(exact.correlation, truth)[0][0]


def test_markers_outside_the_network_serve_the_refit():
    cohort = simulated(300, 2400, modules=0, depth_spread=0.2)
    bulk, proportions = tables(cohort)
    noisy = (proportions + np.random.default_rng(1).normal(0, 0.03, proportions.shape)).clip(0)
    noisy = noisy.div(noisy.sum(axis=1), axis=0)
    markers = list(bulk.index[np.argsort(cohort.mean[2] / cohort.mean.sum(axis=0))[-40:]])
    kept, refitted = (
        network(bulk, noisy, genes=markers, keep_proportions=keep) for keep in (True, False)
    )
    assert kept.sizes["module"] > 0
    assert refitted.sizes["module"] == refitted.q_value.count() == 0


def test_an_offset_in_a_type_s_proportions_makes_no_edges():
    cohort = simulated(modules=0)
    mean = cohort.mean.copy()
    mean[:, :30] = [[0], [0], [1e5]]
    bulk, proportions = tables(replace(cohort, mean=mean))
    result = network(bulk, 0.95 * proportions + [0, 0, 0.05], keep_proportions=True)
    assert not result.q_value.notnull().any()
    assert result["mean"].min() == 0


def test_a_marker_module_is_not_taken_for_an_error_in_proportions(caplog):
    cohort = simulated(modules=0)
    markers = np.argsort(cohort.mean[1] / cohort.mean.sum(axis=0))[-20:]
    module, loading = cohort.module.copy(), cohort.loading.copy()
    module[1, markers], loading[0, 1, markers] = 0, np.sqrt(0.97)
    cohort = replace(cohort, module=module, loading=loading)
    result = network(*tables(cohort))
    assert REFITTED not in caplog.text
    assert result.correlation.values[1][np.ix_(markers, markers)].min() > 0.8
    assert called(result.correlation, cohort.truth().correlation())[1] < 0.08


@pytest.mark.parametrize("structure", ["ma1", "ar1"])
def test_the_paper_s_designs(structure, caplog):
    cohort = chain_cohort(structure, 600, 100, seed=0)
    ours, theirs = (
        np.linalg.norm(result.correlation - cohort.truth().correlation(), axis=(1, 2))
        for result in (network(*tables(cohort), method=name) for name in ("calibrated", "csnet"))
    )
    assert REFITTED not in caplog.text
    assert (ours <= theirs).all()


@pytest.mark.parametrize("options", [{"method": "calibrated"}, {"threshold": 0.3}])
def test_copies_of_a_donor_s_sample_add_no_precision(options):
    once = mixture(200, 20)
    *thrice, sheet = with_donors(*once)
    plain, naive, by_donor = (
        result.null_standard_error[0, :8, :8].mean().item()
        for result in (
            network(*once, **options),
            network(*thrice, **options),
            network(*thrice, samples=sheet, donor_key="donor", **options),
        )
    )
    assert naive < 0.7 * plain
    assert by_donor == pytest.approx(plain, rel=0.1)


def test_layout_units_and_order_do_not_matter():
    bulk, proportions = mixture(200, 37)
    expected = network(bulk, proportions, precision="float64").correlation
    assert (expected[0, :8, :8] > 0.4).all()
    scales = np.geomspace(1e-6, 1e6, 37)[:, None]
    for changed, options in [
        (bulk, {"tile_size": 7}),
        (bulk * scales, {}),
        (bulk.iloc[:, ::-1], {}),
        (bulk, {"write_types": ["t2", "t0"]}),
    ]:
        found = network(changed, proportions, **options).correlation
        xr.testing.assert_allclose(found, expected.sel(cell_type=found.cell_type), atol=1e-3)


def test_what_cannot_be_estimated_is_flagged():
    bulk, proportions = mixture(200, 20)
    bulk.iloc[10], bulk.iloc[11], bulk.iloc[12, 3:] = 0, 5.5, 0
    result = network(bulk, proportions.assign(absent=0.0))
    assert not result.estimable[:, 10:13].any()
    assert not result.estimable.sel(cell_type="absent").any()
    assert result.estimable[:3, :10].all()
    assert np.isfinite(result.correlation).all()
    assert (result.correlation[0, :8, :8] > 0.4).all()


@pytest.mark.parametrize(("samples", "genes", "types"), [(5, 2, 3), (8, 150, 3), (60, 120, 1)])
def test_tiny_cohorts_run(samples, genes, types):
    result = network(*mixture(samples, genes, types, module=0))
    np.testing.assert_array_equal(result.correlation, np.tile(np.eye(genes), (types, 1, 1)))


def test_csnet_s_options_choose_it_and_do_not_mix():
    bulk, proportions = mixture()
    assert "threshold" in network(bulk, proportions, regression="ols")
    for options in [{"method": "calibrated", "threshold": 0.2}, {"method": "csnet", "fdr": 0.1}]:
        with pytest.raises(InputError, match="only to method="):
            network(bulk, proportions, **options)


def test_the_command_line(tmp_path):
    bulk, proportions = mixture(200, 1100)
    command = [
        *("network", "--bulk", saved(bulk, tmp_path / "bulk.tsv"), "--top-genes", 1099),
        *("--proportions", saved(proportions, tmp_path / "p.tsv"), "--out", tmp_path / "out"),
    ]
    assert cli(*command, "--dry-run") == 0
    assert not (tmp_path / "out").exists()
    assert cli(*command, "--write-types", "t0") == 0
    assert cli("edges", tmp_path / "out", "--out", tmp_path / "edges.tsv") == 0
    edges, store = table(tmp_path / "edges.tsv"), opened(tmp_path / "out" / "network.zarr")
    assert 2 * len(edges) == store.q_value.count() > 0
    assert {"correlation", "standard_error", "q_value"} <= set(edges)
    detrem_dask.status(tmp_path / "out")
