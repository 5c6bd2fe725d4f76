"""The validation script's real-data tables, against the bars of docs/validation/proportions.md."""

import runpy

import pytest

from tests.support import ROOT, table


@pytest.fixture
def validated(real_data, tmp_path):
    def run(name):
        script = runpy.run_path(ROOT / "scripts" / "validate_deconvolution.py")
        script["main"](["--data", str(real_data), "--out", str(tmp_path), "--tables", name])
        return table(tmp_path / f"{name}.tsv")

    return run


def test_a_third_of_detrems_error_with_the_scored_cohort_left_out(validated):
    ratios = validated("tuning")["ratio"]
    assert ratios["Geometric mean"] <= 0.38
    assert ratios.max() <= 0.7


def test_the_unexplained_share_follows_a_left_out_cell_line(validated):
    assert (validated("missing")["r"].dropna() >= 0.9).sum() == 3


def test_two_references_match_the_better_one(validated):
    errors = validated("together")
    assert (errors["both"] < 1.1 * errors[["Hao", "Kang"]].min(axis=1)).all()


def test_mixtures_of_purified_samples(validated):
    errors = validated("purified")
    assert (errors["robust"] < errors[["music", "detrem"]].min(axis=1)).all()
