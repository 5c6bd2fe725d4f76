"""`--adjust`."""

import numpy as np
import pandas as pd
import pytest

from detrem_dask import InputError, network
from detrem_dask.preparation.covariate_math import centred_basis, remove_effects
from tests.networks.calibrated.cohorts import called, sheet, simulated, tables
from tests.support import mixture


def test_multiplied_effects_are_divided_out():
    generator = np.random.default_rng(0)
    proportions = generator.dirichlet([4, 2, 1], 200)
    covariates = np.column_stack([np.arange(200) % 2, proportions[:, 0] + generator.random(200)])
    clean = generator.uniform(1, 100, (10, 3)) @ proportions.T
    effects = generator.normal(0, 0.5, (10, 2)) @ (covariates - covariates.mean(axis=0)).T
    expression = clean * np.exp(effects)
    remove_effects(expression, proportions, centred_basis(covariates))
    np.testing.assert_allclose(expression, clean, rtol=1e-3)


def test_an_adjusted_batch_costs_little():
    clean, cohort = simulated(genes=160), simulated(genes=160, batches=3)
    truth, inputs = clean.truth().correlation(), tables(cohort)
    assert "tissue-wide" in network(*inputs).module_cell_type
    adjusted = network(*inputs, samples=sheet(cohort), adjust="batch")
    found, false_share = called(adjusted.correlation, truth)
    assert false_share < 0.1
    assert "tissue-wide" not in adjusted.module_cell_type
    assert (found > 0.8 * called(network(*tables(clean)).correlation, truth)[0]).all()


@pytest.mark.parametrize("method", ["csnet", "bulk"])
def test_every_method_adjusts_for_numbers_and_codes(method):
    bulk, proportions = mixture(400, 20)
    generator = np.random.default_rng(1)
    age, lane = generator.uniform(20, 90, 400), generator.integers(1, 4, 400)
    effects = (
        np.outer(generator.normal(0, 0.01, 20), age) + generator.normal(0, 0.3, (20, 4))[:, lane]
    )
    columns = pd.DataFrame({"age": age, "lane": lane}, bulk.columns)
    clean, ignored, adjusted = (
        network(values, proportions, method=method, threshold=0, **options).correlation[0]
        for values, options in [
            (bulk, {}),
            (bulk * np.exp(effects), {}),
            (bulk * np.exp(effects), {"samples": columns, "adjust": "age,lane"}),
        ]
    )
    assert np.linalg.norm(adjusted - clean) < 0.25 * np.linalg.norm(ignored - clean)


@pytest.fixture(scope="module")
def study():
    bulk, proportions = mixture()
    generator = np.random.default_rng(1)
    columns = {
        "purity": 100 * proportions["t0"],
        "quality": proportions["t0"] + generator.normal(0, 0.05, 120),
        "age": [*map(str, generator.uniform(20, 89, 119)), "90+"],
        "batch": ["a", "b"] * 59 + ["a", None],
        "barcode": [f"x{i}" for i in range(120)],
    }
    return {
        "bulk": bulk,
        "proportions": proportions,
        "samples": pd.DataFrame(columns, bulk.columns),
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("purity", "'purity' is confounded with the cell-type proportions"),
        ("age", r"holds numbers, but .*90\+"),
        ("batch", "no 'batch' for .*s00119"),
        ("barcode", "`donor_key`"),
        ("qualty", "quality"),
    ],
)
def test_unusable_covariates_are_named(study, name, message):
    with pytest.raises(InputError, match=message):
        network(**study, adjust=name)


def test_partial_confounding_is_a_warning(study, caplog):
    network(**study, adjust="quality")
    assert "'quality' is partly confounded" in caplog.text
