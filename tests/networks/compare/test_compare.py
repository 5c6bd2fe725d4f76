"""`compare`, against planted differences."""

import numpy as np
import pytest
import xarray as xr

from detrem_dask import InputError, compare
from tests.networks.calibrated.cohorts import called, sheet, simulated, tables, with_donors
from tests.support import cli, mixture, opened, saved, table


def module_genes(cohort):
    return [cohort.genes[gene] for gene in np.flatnonzero(cohort.module[0] == 0)]


@pytest.fixture(scope="module")
def study():
    """Cases lack one module, have less of the first type, and double one gene outside modules."""
    cohort = simulated(1400, 160, groups=2)
    bulk, proportions = tables(cohort)
    doubled = bulk.index[np.argmax(cohort.mean[0] * (cohort.module == -1).all(axis=0))]
    bulk.loc[doubled] *= 1 + cohort.group
    inputs = {"bulk": bulk, "proportions": proportions, "samples": sheet(cohort)}
    result = compare(**inputs, group_key="group", gene_set=module_genes(cohort), permutations=199)
    return cohort, inputs, doubled, result


def test_a_lost_module_is_found(study):
    cohort, *_, result = study
    truth = cohort.truth(1).correlation() - cohort.truth(0).correlation()
    found, false_share = called(result.difference, truth)
    assert found[0] > 0.6
    assert false_share < 0.1
    assert result.group.values.tolist() == ["control", "case"]
    errors = ((result.difference - truth) / result.standard_error).values
    assert np.nanmean(errors**2) < 2
    assert result.set_p_value[0] == 1 / 200
    assert (result.set_p_value[1:] > 0.01).all()


def test_proportions_and_means(study):
    cohort, inputs, doubled, result = study
    by_group = inputs["proportions"].groupby(cohort.group).mean()
    np.testing.assert_allclose(result.proportion_difference, by_group.diff().iloc[1])
    assert result.proportion_p_value[0] < 1e-6
    assert (result.proportion_p_value[1:] > 0.01).all()  # They only make room for the first.
    assert result.gene[result.mean_q_value[0] < 0.01].values.tolist() == [doubled]
    control, case = result["mean"].sel(gene=doubled)[:, 0]
    assert case / control == pytest.approx(2, rel=0.1)


def test_the_contrast_sets_the_sign(study):
    _, inputs, _, result = study
    turned = compare(**inputs, group_key="group", contrast="case,control", tile_size=50)
    xr.testing.assert_allclose(turned.difference, -result.difference, atol=1e-3)


def test_shared_modules_and_other_compositions_are_no_difference():
    cohort = simulated(800, 160, groups=2, lost_modules=0, batches=2)
    result = compare(
        *tables(cohort),
        samples=sheet(cohort),
        group_key="group",
        adjust="batch",
        gene_set=module_genes(cohort),
        permutations=199,
    )
    assert not result.difference.any()
    assert (result.set_p_value > 0.01).all()


def test_repeated_samples_make_no_differences():
    bulk, proportions, columns = with_donors(*mixture(200, 40))
    columns["group"] = np.repeat(["a", "b"], 300)
    options = {"samples": columns, "group_key": "group", "gene_set": list(bulk.index[10:30])}
    naive, by_donor = (
        compare(bulk, proportions, **options, permutations=99, donor_key=key)
        for key in (None, "donor")
    )
    assert naive.difference.any()
    assert (naive.set_p_value == 0.01).all()
    assert not by_donor.difference.any()
    assert (by_donor.set_p_value > 0.01).all()
    assert (by_donor.proportion_standard_error > 1.6 * naive.proportion_standard_error).all()


@pytest.fixture(scope="module")
def small():
    bulk, proportions = mixture()
    columns = proportions[[]].assign(
        group=["a", "b"] * 60, site=["x", "y"] * 60, stage=[1, 2] * 57 + [3] * 6
    )
    return {"bulk": bulk, "proportions": proportions, "samples": columns}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_key": "grup"}, "group"),
        ({"group_key": "stage"}, "Choose two with `contrast`"),
        ({"group_key": "stage", "contrast": "1,4"}, "No sample has 'stage' = '4'"),
        ({"group_key": "stage", "contrast": "1,3"}, "'3' has 6 samples"),
        ({"group_key": "group", "adjust": "site"}, "'site' is confounded with the two groups"),
        ({"group_key": "group", "samples": None}, "`samples` is required"),
    ],
)
def test_refusals(small, options, message):
    with pytest.raises(InputError, match=message):
        compare(**small | options)


def test_the_command_line(small, tmp_path):
    command = ["compare", "--group-key", "stage", "--contrast", "2,1", "--out", tmp_path / "out"]
    for name, frame in small.items():
        command += [f"--{name}", saved(frame, tmp_path / f"{name}.tsv")]
    assert cli(*command, "--dry-run") == 0
    assert cli(*command) == 0
    assert cli("edges", tmp_path / "out", "--out", tmp_path / "edges.tsv") == 0
    assert {"difference", "standard_error", "q_value"} <= set(table(tmp_path / "edges.tsv"))
    result = opened(tmp_path / "out" / "comparison.zarr")
    assert result.group_size.values.tolist() == [57, 57]
    by_type = table(tmp_path / "out" / "type_differences.tsv")
    expected = by_type["proportion_in_1"] - by_type["proportion_in_2"]
    np.testing.assert_allclose(result.proportion_difference, expected)
    assert len(table(tmp_path / "out" / "mean_differences.tsv")) == 3 * 30


def test_the_gene_set_is_kept_through_the_filters(small):
    chosen = {"genes": ["g00000", "g00004"], "gene_set": ["g00001", "g00004"]}
    result = compare(**small, group_key="group", **chosen)
    assert sorted(result.gene.values) == ["g00000", "g00001", "g00004"]
