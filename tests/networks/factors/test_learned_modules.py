"""Modules as part of the calibrated estimator, against planted truth."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import detrem_dask
from detrem_dask import InputError, network
from detrem_dask.networks.calibrated import dismissal_math
from detrem_dask.networks.factors import screening
from detrem_dask.simulate.chains import chain_cohort
from tests.networks.calibrated.cohorts import called, sheet, simulated, tables, with_donors


@pytest.fixture(scope="module")
def study():
    cohort = simulated(hidden_factors=3)
    return cohort, network(*tables(cohort))


def with_one_module(cohort, k, genes, correlation):
    module, loading = cohort.module.copy(), cohort.loading.copy()
    module[k, genes], loading[0, k, genes] = 0, np.sqrt(correlation)
    return replace(cohort, module=module, loading=loading)


def test_hidden_factors_are_tissue_wide_modules_and_make_no_edges(study):
    cohort, result = study
    found, false_share = called(result.correlation, cohort.truth().correlation())
    assert false_share < 0.05
    assert (found[:2] > [0.7, 0.5]).all()
    wide = result.module_score.values[:, result.module_cell_type == "tissue-wide"]
    design = np.column_stack([wide, cohort.proportions])
    left = cohort.hidden_score - design @ np.linalg.lstsq(design, cohort.hidden_score)[0]
    assert (left.var(axis=0) < 0.2 * cohort.hidden_score.var(axis=0)).all()


def test_a_missing_type_is_a_tissue_wide_module():
    cohort = simulated(modules=0, genes=400, missing_type=0.05)
    result = network(*tables(cohort))
    assert not result.q_value.notnull().any()
    assert np.corrcoef(result.module_score[:, 0], cohort.missing_share)[0, 1] > 0.9


def test_each_planted_module_is_listed_in_its_type_with_its_signs(study):
    cohort, result = study
    listed = detrem_dask.modules(result, cell_types="type_1")
    assert listed.module.nunique() == 5
    for number, own in listed.groupby("module"):
        genes = pd.Index(cohort.genes).get_indexer(own.gene)
        assert len(set(cohort.module[0, genes])) == 1
        true = cohort.loading[0, 0, genes]
        assert np.abs(own.loading * np.sign(own.loading @ true) - true).mean() < 0.1
        stored = result.sel(module=number)
        np.testing.assert_allclose(stored.module_loading[genes], own.loading, atol=1e-4)
        assert stored.module_confidence > 0.9
    wide = detrem_dask.modules(result, cell_types="tissue-wide")
    assert len(wide) > 0
    assert not wide.edges.any()


def test_scores_are_standard_and_free_of_composition(study):
    cohort, result = study
    scores = result.module_score.values
    np.testing.assert_allclose(scores.std(axis=0), 1)
    np.testing.assert_allclose(scores.T @ cohort.proportions, 0, atol=1e-8)
    np.testing.assert_allclose(result.module_correlation, np.corrcoef(scores.T), atol=1e-8)


def test_names_and_orders_change_no_edge(study):
    cohort, result = study
    bulk, proportions = tables(cohort)
    names = dict(zip(cohort.samples, reversed(cohort.samples), strict=True))
    other = network(bulk.rename(columns=names)[::-1], proportions.rename(names).iloc[:, ::-1])
    found = other.correlation.reindex_like(result.correlation)
    xr.testing.assert_allclose(found, result.correlation, atol=1e-3)


def test_a_chain_is_left_to_the_pass_over_pairs_among_hidden_factors():
    cohort, generator = chain_cohort("ma1", 600, 150, seed=0), np.random.default_rng(0)
    bulk, proportions = tables(cohort)
    bulk *= np.exp(np.outer(generator.normal(0, 0.1, 150), generator.normal(size=600)))
    result = network(bulk, proportions)
    found, false_share = called(result.correlation, cohort.truth().correlation())
    assert set(result.module_cell_type.values) == {"tissue-wide"}
    assert found[0] > 0.9
    assert false_share < 0.08


def test_screening_finds_a_small_module_and_dismissal_keeps_a_lone_pair(monkeypatch):
    monkeypatch.setattr(screening, "_MOST_GENES", 100)
    monkeypatch.setattr("detrem_dask.networks.calibrated.panel._MOST_GENES", 100)
    monkeypatch.setattr(dismissal_math, "_PAIRS", 1000)
    cohort = simulated(300, 1500, modules=0)
    genes = np.argsort(cohort.mean[0] / cohort.mean.sum(axis=0))[-300:-292]
    cohort = with_one_module(cohort, 0, genes, 0.7)
    cohort.module[0, genes[:2]] = 1
    result = network(*tables(cohort), tile_size=400)
    found, false_share = called(result.correlation, cohort.truth().correlation())
    assert found[0] == 1
    assert false_share < 0.1
    np.testing.assert_array_equal(np.flatnonzero(result.module_loading), np.sort(genes[2:]))
    xr.testing.assert_allclose(result.q_value, network(*tables(cohort)).q_value, atol=1e-4)


def test_the_reference_gives_the_shares_that_the_cohort_cannot():
    cohort = simulated(30, hidden_factors=3)
    signature = pd.DataFrame(cohort.mean.T, cohort.genes, cohort.cell_types)
    true = cohort.mean * cohort.proportions.mean(axis=0)[:, None]
    alone, helped = (network(*tables(cohort), reference=own) for own in (None, signature))
    errors = [
        np.abs(own.expression_share - true / true.sum(axis=0)).mean() for own in (alone, helped)
    ]
    assert errors[1] < 0.9 * errors[0]
    assert "reference_level" in helped
    assert "reference_level" not in alone
    with pytest.raises(InputError, match="has only"):
        network(*tables(cohort), reference=signature.iloc[:, :2])


def test_a_deconvolution_brings_its_reference():
    cohort = simulated(60)
    bulk, signature = (
        tables(cohort)[0],
        pd.DataFrame(cohort.mean.T, cohort.genes, cohort.cell_types),
    )
    fit = detrem_dask.deconvolve(bulk, signature)
    brought, given = network(bulk, fit), network(bulk, fit.rna_fraction, reference=signature)
    xr.testing.assert_allclose(brought.reference_level, given.reference_level)


def test_another_sample_s_proportions_are_refused():
    bulk, proportions = tables(simulated(modules=0))
    with pytest.raises(InputError, match="proportions do not describe these samples"):
        network(bulk, proportions[::-1].set_axis(proportions.index))


def test_very_noisy_proportions_keep_the_rate():
    cohort = simulated()
    bulk, proportions = tables(cohort)
    noisy = (proportions + np.random.default_rng(1).normal(0, 0.2, proportions.shape)).clip(1e-3)
    result = network(bulk, noisy.div(noisy.sum(axis=1), axis=0))
    found, false_share = called(result.correlation, cohort.truth().correlation())
    assert found[0] > 0.8
    assert false_share < 0.08


def test_copies_that_nobody_named_are_found_and_make_no_edges(caplog):
    *thrice, donors = with_donors(*tables(simulated(130, modules=0)))
    result = network(*thrice)
    assert not result.q_value.notnull().any()
    assert (
        donors.groupby(result.donor.values).donor.agg(["nunique", "size"]).eq([1, 3]).all(axis=None)
    )
    assert "390 samples are so like another" in caplog.text


def test_uneven_depth_in_a_small_panel_makes_no_edges():
    result = network(*tables(simulated(modules=0, depth_spread=0.3)))
    assert not result.q_value.notnull().any()


def test_a_hidden_factor_in_one_group_is_no_difference_in_any_type():
    cohort = simulated(600, groups=2, lost_modules=1, hidden_factors=1)
    cohort = replace(cohort, hidden_score=2 * cohort.hidden_score * cohort.group[:, None])
    result = detrem_dask.compare(*tables(cohort), samples=sheet(cohort), group_key="group")
    truth = cohort.truth(1).correlation() - cohort.truth(0).correlation()
    found, false_share = called(result.difference, truth)
    assert found[0] > 0.3
    assert false_share < 0.1


def test_top_genes_vary_beyond_counting_noise_and_queries_name_the_rest(caplog):
    caplog.set_level(logging.WARNING, "detrem_dask")
    generator = np.random.default_rng(0)
    rates = np.repeat([0.7, 500, 500], 10)[:, None] * np.ones(80)
    rates[20:] *= generator.lognormal(0, 0.2, (10, 80))
    bulk = pd.DataFrame(generator.poisson(rates)).add_prefix("g", axis=0).add_prefix("s")
    result = network(bulk, method="bulk", top_genes=10, normalize="none")
    assert list(result.gene.values) == list(bulk.index[20:])
    detrem_dask.matrix(result, ["g20", "g21", "g3", "absent"])
    assert "The cohort has 'g3', but" in caplog.text
    with pytest.raises(InputError, match="left it out"):
        detrem_dask.edges(result, neighbours="g3")
