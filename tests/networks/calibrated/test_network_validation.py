"""The validation script's tables on the real brain data, for one seed."""

import pandas as pd
import pytest

from scripts import validate_networks as validate


@pytest.fixture(scope="module")
def brain(real_data, tmp_path_factory):
    return validate.Brain(real_data / "brain", tmp_path_factory.mktemp("brain"))


def test_accuracy_on_the_brain_s_profiles(brain):
    rows = {labels: pd.Series(values) for labels, values in validate.accuracy(brain, 0)}
    for samples, least in [(600, [0.85, 0.25, 0.17]), (2000, [0.97, 0.45, 0.45])]:
        ours, theirs = (rows[samples, name, "relative_error"] for name in ("calibrated", "csnet"))
        assert ours.iloc[0] <= theirs.iloc[0] / 2
        assert (ours <= theirs).all()
        assert (rows[samples, "calibrated", "tpr"].iloc[:3] >= least).all()
        assert (rows[samples, "calibrated", "false_share"] <= 0.08).all()


def test_edges_replicate_between_real_donors(brain):
    """Over all types and both halves, since a half of 100 samples leaves some types no edge."""
    rows = {}
    for (label,), values in validate.replication(brain, 0):
        rows.setdefault(label, []).extend(values.values())
    table = pd.DataFrame(rows)
    replicated = table.mul(table.pop("edges"), axis=0).sum()
    assert replicated["calibrated"] > 2 * replicated.drop("calibrated").max()
