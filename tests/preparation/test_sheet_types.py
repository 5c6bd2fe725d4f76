"""A measure is a number whichever samples are kept, and codes that could be either are refused."""

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.preparation.cohort_options import CohortCommand
from detrem_dask.preparation.design import column, load_sheet
from tests.support import mixture

SAMPLES = [f"s{n}" for n in range(120)]
AGES = np.random.default_rng(0).integers(40, 65, 120)


def typed(name, values, kept=SAMPLES, **options):
    sheet = pd.DataFrame({name: np.resize(values, 120)}, SAMPLES)
    options = CohortCommand.parse(
        {"bulk": "b", "samples": sheet, "adjust": name, "out": "o", **options}
    )
    sheet = load_sheet(sheet, options, kept, (), intersect=False, model_columns=options.adjust)
    return column(sheet, name.upper(), "--adjust")


@pytest.mark.parametrize(
    ("name", "values", "options", "kind"),
    [
        ("x", AGES, {}, "f"),
        ("AgeAtDeath", [20, 30, 40], {}, "f"),
        ("age_of_donor", AGES, {}, "f"),
        ("age_donor", AGES, {}, "f"),
        ("reads_per_lane", AGES * 1000 + np.arange(120), {}, "f"),
        ("batch_of_library", [1, 2, 3], {}, "O"),
        ("sex", [1, 2], {}, "f"),
        ("x", [0.5, 1, 1.5], {}, "f"),
        ("seq_batch_id", [1, 2, 3], {}, "O"),
        ("x", ["01", "02", "03"], {}, "O"),
        ("x", ["1", "2", "3", "3b"], {}, "O"),
        ("x", [1, 2, 3], {"continuous": "X"}, "f"),
        ("x", [1, 2, 3], {"categorical": "x"}, "O"),
        ("batch", [1, 2, 3], {"continuous": "batch"}, "f"),
    ],
)
def test_the_kind_of_a_column_does_not_depend_on_the_samples_kept(name, values, options, kind):
    for kept in (SAMPLES, SAMPLES[:9]):
        assert typed(name, values, kept, **options).dtype.kind == kind


@pytest.mark.parametrize("values", [range(7), range(1, 21), [5, 7, 8, 9], range(101, 121)])
def test_codes_that_could_be_a_measure_are_refused(values):
    with pytest.raises(InputError, match=r"'braak'.*--continuous or in --categorical"):
        typed("braak", list(values))


@pytest.mark.parametrize("name", ["age_group", "dose_batch"])
def test_a_heading_that_speaks_of_a_measure_and_of_groups_settles_nothing(name):
    with pytest.raises(InputError, match="--continuous or in --categorical"):
        typed(name, [1, 2, 3, 4])


def test_stray_text_matters_only_in_the_samples_that_are_used():
    ages = [*map(str, AGES[:-1]), "90+"]
    assert typed("x", ages, SAMPLES[:-1]).tolist() == AGES[:-1].tolist()
    with pytest.raises(InputError, match=r"'90\+' for 's119'"):
        typed("x", ages)


def test_the_stated_decimal_mark_holds_beside_stray_text():
    doses = [*["1,250", "2,500"] * 59, "1,250", "lost"]
    assert typed("dose", doses, SAMPLES[:2], decimal="comma").tolist() == [1.25, 2.5]


def test_na_is_no_category():
    with pytest.raises(InputError, match="no 'X' for 's2'"):
        typed("x", ["a", "b", "NA"])


def test_ages_in_years_adjust_as_ages_in_decades_do():
    bulk, shares = mixture(samples=120, genes=12, types=2)
    sheet = pd.DataFrame({"group": ["a", "b"] * 60, "x": AGES}, shares.index)
    years, decades = (
        detrem_dask.compare(bulk, shares, samples=s, group_key="group", adjust=["x"])
        for s in (sheet, sheet.assign(x=AGES / 10))
    )
    np.testing.assert_allclose(
        years.proportion_difference, decades.proportion_difference, atol=1e-9
    )


def test_clipped_correlations_are_counted(caplog):
    bulk, shares = mixture(samples=60, genes=12, types=2)
    bulk *= np.random.default_rng(0).lognormal(0, 0.5, 60)
    options = {"method": "csnet", "normalize": "none", "out_of_range": "clip"}
    dense = detrem_dask.edges(detrem_dask.network(bulk, shares, threshold=0, **options))
    clipped = dense[dense.correlation.abs() == 1].groupby("cell_type", observed=True).size()
    assert len(clipped)
    caplog.clear()
    detrem_dask.network(bulk, shares, threshold=0.6, **options)
    assert all(f"{count} in {name}" in caplog.text for name, count in clipped.items())
