"""What `network --method csnet` does with its options and with awkward cohorts."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import detrem_dask
from detrem_dask import InputError
from detrem_dask.numerics.splits import random_halves
from tests.support import mixture

csnet = partial(detrem_dask.network, method="csnet")


def assert_same(found, expected, tolerance=1e-9):
    xr.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("regression", ["wls", "ols"])
@pytest.mark.parametrize("tile_size", [3, 7, 30])
def test_tile_size_does_not_matter(regression, tile_size):
    bulk, proportions = mixture(genes=37)  # At 3 a side, the tree sum has two levels.
    fit = partial(csnet, bulk, proportions, regression=regression, precision="float64")
    found = fit(tile_size=tile_size)
    assert_same(found, fit())
    np.testing.assert_array_equal(found.correlation, found.correlation.values.transpose(0, 2, 1))
    assert (np.diagonal(found.correlation, axis1=1, axis2=2) == 1).all()


def test_strong_edges_survive_by_default():
    module = np.triu(np.ones((30, 30), bool), 1)
    kept = {"significant": [], "zero": []}
    for seed in range(3):
        bulk, proportions = mixture(200, 90, types=2, seed=seed, module=30, r=0.97)
        for rule, shares in kept.items():
            found = csnet(bulk, proportions, out_of_range=rule).correlation.values[0, :30, :30]
            shares.append((found[module] > 0).mean())
    assert kept["significant"] == [1, 1, 1]
    assert np.mean(kept["zero"]) < 0.9


def test_depth_is_removed_from_raw_counts():
    rates, proportions = mixture(300, 2500, types=2, module=40, r=0.8)
    generator = np.random.default_rng(0)
    depth = generator.uniform(1, 3, 300)
    uneven, even = (
        pd.DataFrame(generator.poisson(50 * rates * d), rates.index, rates.columns)
        for d in (depth, depth.mean())
    )
    fit = partial(csnet, proportions=proportions, genes=list(rates.index[:150]))
    found, expected = fit(uneven).correlation[0].values, fit(even).correlation[0].values
    assert (found[:40, :40] > 0.3).all()
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)
    raw = fit(uneven, normalize="none").correlation[0].values
    assert np.linalg.norm(raw - expected) > np.linalg.norm(expected)


def test_size_factors_cope_when_every_gene_has_a_zero():
    rates, proportions = mixture(100, 2000, types=2, module=0)
    generator = np.random.default_rng(0)
    values = rates.to_numpy() * generator.uniform(1, 3, 100)
    values[np.arange(2000), generator.integers(0, 100, 2000)] = 0
    bulk = pd.DataFrame(values, rates.index, rates.columns)
    found = csnet(bulk, proportions, genes=list(bulk.index[:60]), threshold=0).correlation[0].values
    assert abs(found[np.triu_indices(60, 1)].mean()) < 0.05


def test_few_integer_genes_need_a_choice():
    bulk, proportions = mixture()
    with pytest.raises(InputError, match=r"only 30 genes.*`genes`.*normalize='cpm'"):
        csnet(bulk.round(), proportions)
    found = csnet(bulk.round(), proportions, normalize="cpm", precision="float64")
    cpm = bulk.round() / bulk.round().sum() * 1e6
    assert_same(found, csnet(cpm, proportions, precision="float64"), 1e-7)


def test_units_do_not_matter():
    bulk, proportions = mixture()
    expected = csnet(bulk, proportions).correlation
    for scale in (1e-12, 1e12):
        found = csnet(bulk * scale, proportions, assume_linear=True, normalize="none")
        assert_same(found.correlation, expected, 1e-4)


def test_choosing_genes():
    bulk, proportions = mixture()
    fit = partial(csnet, bulk, proportions, threshold=0.2)
    listed = ["g00007", "g00002", "g00020"]
    assert_same(
        fit(genes=[*listed, "absent"]).correlation,
        fit().correlation.sel(gene_a=listed, gene_b=listed),
        1e-5,
    )
    expressed = bulk.index[(bulk > 400).sum(axis=1) >= 30]
    assert 2 < len(expressed) < 30
    assert list(fit(min_expression=400, min_samples=30).gene.values) == list(expressed)
    variable = np.log1p(bulk).var(axis=1).nlargest(5).index
    assert list(fit(top_genes=5).gene.values) == sorted(variable)
    with pytest.raises(InputError, match="Only 0 genes are above"):
        fit(min_expression=1e9)


def test_writing_some_types_still_fits_all():
    bulk, proportions = mixture()
    found = csnet(bulk, proportions, write_types="t2,t0")
    assert_same(found, csnet(bulk, proportions).sel(cell_type=["t2", "t0"]))
    with pytest.raises(InputError, match="unknown type 't9'"):
        csnet(bulk, proportions, write_types="t9")


def test_splits_are_averaged_and_keep_donors_together():
    bulk, proportions = mixture()
    donors = [f"d{i // 3}" for i in range(120)]
    sheet = pd.DataFrame({"donor": donors}, bulk.columns)
    found = csnet(bulk, proportions, splits=3, seed=5, samples=sheet, donor_key="donor")
    singles = [
        csnet(bulk, proportions, split=pd.DataFrame({"half": 1 + half}, bulk.columns)).search_error
        for half in random_halves(donors, 3, 5)
    ]
    assert_same(found.search_error, sum(singles) / 3)


def test_a_validation_cohort_is_searched_like_a_half():
    bulk, proportions = mixture(240)
    split = pd.DataFrame({"half": np.repeat([1, 2], 120)}, bulk.columns)
    found = csnet(
        *(bulk.iloc[:, :120], proportions[:120]),
        validation_bulk=bulk.iloc[::-1, 120:],
        validation_proportions=proportions.iloc[120:, ::-1],
    )
    assert_same(found.search_error, csnet(bulk, proportions, split=split).search_error, 1e-5)


def test_samples_are_matched_by_name():
    bulk, proportions = mixture()
    assert_same(csnet(bulk, proportions[::-1]), csnet(bulk, proportions))
    with pytest.raises(InputError, match="s00119"):
        csnet(bulk, proportions[:-1])
    found = csnet(bulk, proportions[:-1], intersect_samples=True)
    assert_same(found, csnet(bulk.iloc[:, :-1], proportions[:-1]))


def test_empty_and_unfitted_samples_are_left_out(caplog):
    bulk, proportions = mixture()
    expected = csnet(bulk.iloc[:, 2:], proportions[2:])
    bulk["s00000"], proportions.loc["s00001"] = 0.0, np.nan
    assert_same(csnet(bulk, proportions), expected)
    assert "'s00000', 's00001'" in caplog.text


def test_constant_genes_and_absent_types_are_not_estimable():
    bulk, proportions = mixture()
    bulk.loc["flat"], bulk.loc["silent"] = 1234.5, 0.0
    expected = csnet(bulk, proportions, normalize="cpm", threshold=0)
    found = csnet(bulk, proportions.assign(none=0.0), normalize="cpm", threshold=0)
    assert not found.estimable.sel(gene=["flat", "silent"]).any()
    assert not found.estimable.sel(cell_type="none").any()
    assert np.isfinite(found.correlation).all()
    assert (found.correlation.sel(gene_a="flat").sum("gene_b") == 1).all()
    assert_same(found.isel(cell_type=slice(3), fitted_type=slice(3)), expected, 1e-5)


def test_inseparable_types_are_named():
    bulk, proportions = mixture()
    halved = proportions.assign(t1=proportions.t1 / 2, twin=proportions.t1 / 2)
    with pytest.raises(InputError, match="cannot separate 't1', 'twin'"):
        csnet(bulk, halved)
    with pytest.raises(InputError, match=r"One half .* 4 usable samples.*'t0', 't1', 't2'"):
        csnet(bulk.iloc[:, :8], proportions[:8])


def test_thresholds_edges_and_empty_networks_are_logged(caplog):
    caplog.set_level(logging.INFO)
    found = csnet(*mixture(400))
    edges = np.count_nonzero(np.triu(found.correlation[0], 1))
    assert f"t0: λ = {found.threshold[0].item():.3f}, {edges} edges" in caplog.text
    csnet(*mixture(), threshold=1)
    assert "empty for t0, t1, t2" in caplog.text
