import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detrem_dask
from detrem_dask.engine.storage.workspace import work_stores
from detrem_dask.errors import InputError
from detrem_dask.networks.network_options import NETWORK_METHODS
from detrem_dask.networks.sensitivity import sensitivity_command
from detrem_dask.networks.sensitivity.perturbation_math import Scenario
from tests.support import cli, mixture, opened, saved

METHODS = [name for name, method in NETWORK_METHODS.items() if method.needs_proportions]
SCENARIOS = [Scenario("gaussian", 0.05), Scenario("dirichlet", 100), Scenario("permuted")]


@given(
    st.sampled_from([*SCENARIOS, Scenario("gaussian", 3), Scenario("dirichlet", 1e-4)]),
    st.integers(0, 100),
)
def test_perturbed_proportions_are_still_proportions(scenario, seed):
    proportions = np.insert(np.random.default_rng(seed).dirichlet([0.2, 1, 3], 20), 1, 0, axis=1)
    proportions[0] = 0, 0, 1, 0
    perturbed = scenario.apply(proportions, seed, 0)
    assert (perturbed >= 0).all()
    assert not perturbed[:, 1].any()
    np.testing.assert_allclose(perturbed.sum(axis=1), 1)
    assert (perturbed != scenario.apply(proportions, seed, 1)).any()


@pytest.mark.parametrize("row", [[0.6, 0.4], [0.2, 0.3, 0.5]])
def test_noise_has_the_asked_spread(row):
    row = np.array(row)
    spreads = [np.full_like(row, 0.05), np.sqrt(row * (1 - row) / 101)]
    for scenario, spread in zip(SCENARIOS, spreads, strict=False):
        drawn = scenario.apply(np.tile(row, (5000, 1)), 0, 0)
        np.testing.assert_allclose(drawn.mean(axis=0), row, atol=0.003)
        np.testing.assert_allclose(drawn.std(axis=0), spread, rtol=0.04)


def test_stability_and_measures_are_those_of_separate_networks(tmp_path):
    bulk, proportions = mixture(genes=14)
    options = {"method": "csnet", "threshold": 0.2, "precision": "float64", "write_types": "t2,t0"}
    result = detrem_dask.sensitivity(
        bulk, proportions, replicates=2, tile_size=8, out=tmp_path, **options
    ).load()
    given = detrem_dask.network(bulk, proportions, **options).correlation.values
    np.testing.assert_allclose(result.correlation, given, atol=1e-10)
    is_edge = (given != 0) & ~np.eye(14, dtype=bool)
    for scenario in SCENARIOS:
        drawn = [scenario.apply(proportions.to_numpy(), 0, replicate) for replicate in range(2)]
        frames = [pd.DataFrame(each, proportions.index, proportions.columns) for each in drawn]
        others = np.array([detrem_dask.network(bulk, f, **options).correlation for f in frames])
        kept, added = is_edge & (others * given > 0), (given == 0) & (others != 0)
        expected = np.where(is_edge, kept.mean(axis=0), np.nan)
        np.testing.assert_array_equal(result[f"stability_{scenario.name}"], expected)
        own, pairs = result.sel(scenario=scenario.name), (-2, -1)
        np.testing.assert_allclose(own.kept, kept.sum(pairs) / is_edge.sum(pairs))
        np.testing.assert_allclose(own.added, added.sum(pairs) / (given == 0).sum(pairs))
        np.testing.assert_allclose(own.distance, np.linalg.norm(others - given, axis=pairs))
        np.testing.assert_array_equal(own.edges, (np.count_nonzero(others, pairs) - 14) / 2)
    rows = pd.read_csv(tmp_path / "sensitivity.tsv", sep="\t", index_col=[0, 1, 2])
    np.testing.assert_allclose(rows.kept.loc["permuted", 1, "t0"], result.kept[2, 1, 1])
    assert detrem_dask.edges(tmp_path).stability_permuted.notna().sum() == is_edge.sum() / 2


def planted(seed=0, samples=600):
    """Six genes covary in the rarer of two types only."""
    generator = np.random.default_rng(seed)
    proportions = generator.dirichlet([4, 2], samples)
    noise = generator.normal(size=(samples, 2, 30))
    noise[:, 1, :6] = 0.9 * generator.normal(size=(samples, 1)) + 0.44 * noise[:, 1, :6]
    means = generator.uniform(800, 1200, (2, 30))
    bulk = np.einsum("sk,skg->gs", proportions, means * np.exp(0.2 * noise))
    names = [f"s{i}" for i in range(samples)]
    return pd.DataFrame(bulk, columns=names), pd.DataFrame(proportions, names, ["major", "minor"])


@pytest.mark.parametrize("method", METHODS)
def test_permuting_erases_a_type_specific_module_and_mild_noise_does_not(method):
    result = detrem_dask.sensitivity(*planted(), method=method, replicates=3)
    module = result.sel(cell_type="minor").isel(gene_a=range(3), gene_b=range(3, 6))
    assert (module.correlation > 0).all()
    assert module["stability_gaussian_0.05"].mean() > 0.9
    assert module["stability_dirichlet_100"].mean() > 0.9
    assert module["stability_permuted"].mean() < 0.5


def test_a_stopped_run_fits_only_the_missing_networks_and_keeps_none(tmp_path, monkeypatch):
    bulk, proportions = mixture(genes=10)
    command = "sensitivity", "--bulk", saved(bulk, tmp_path / "b.tsv"), "--method", "csnet"
    command += "--proportions", saved(proportions, tmp_path / "p.tsv"), "--threshold", 0.2
    command += "--gaussian", "0.01,0.1", "--dirichlet", "none", "--no-permuted", "--replicates", 2
    out, fitted, fit_network = tmp_path / "out", [], sensitivity_command.fit_network
    assert cli(*command, "--out", out, "--dry-run") == 0
    assert not out.exists()
    assert cli(*command, "--out", tmp_path / "whole") == 0

    def failing_once(*arguments):
        fitted.append(arguments)
        if len(fitted) == 4:
            raise OSError("Stopped")
        fit_network(*arguments)

    monkeypatch.setattr(sensitivity_command, "fit_network", failing_once)
    assert cli(*command, "--out", out) == 1
    assert cli(*command, "--out", out) == 0
    assert len(fitted) == 1 + 4 + 1
    assert opened(out / "sensitivity.zarr").identical(opened(tmp_path / "whole/sensitivity.zarr"))
    plans = {
        (o / "sensitivity.zarr/_work/plan.json").read_text() for o in (out, tmp_path / "whole")
    }
    assert len(plans) == 1
    kinds = [name.partition("-")[0] for name in work_stores(str(out))]
    assert (kinds.count("perturbed"), kinds.count("moments"), kinds.count("tally")) == (0, 1, 4)
    assert cli("status", out) == 0


def test_replicates_do_not_repeat_the_first_networks_warnings(caplog):
    bulk, proportions = mixture(genes=80)
    bulk["s00007"] *= np.random.default_rng(0).lognormal(size=80)
    detrem_dask.sensitivity(bulk, proportions, replicates=1, dirichlet=None, permuted=False)
    assert caplog.text.count("s00007") == 1


@pytest.mark.parametrize("method", METHODS)
def test_another_seed_is_another_result(method, tmp_path):
    options = {"method": method, "out": tmp_path, "replicates": 1, "gaussian": None}
    assert detrem_dask.sensitivity(*mixture(genes=10), dry_run=True, **options) is None
    detrem_dask.sensitivity(*mixture(genes=10), **options)
    with pytest.raises(InputError, match="differs in seed"):
        detrem_dask.sensitivity(*mixture(genes=10), seed=1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bulk"}, "uses no proportions"),
        ({"gaussian": None, "dirichlet": "none", "permuted": False}, "at least one"),
        ({"gaussian": "0.1,-1"}, "`gaussian`"),
    ],
)
def test_runs_that_would_measure_nothing_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        detrem_dask.sensitivity(*mixture(), **options)
