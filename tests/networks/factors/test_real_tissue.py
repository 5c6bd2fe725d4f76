"""The validation script's tables on real data, for one seed."""

import pandas as pd
import pytest

import detrem_dask
from tests.support import ROOT


@pytest.fixture(scope="module")
def measure(real_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "scripts")
        import validate_tissue
    tissue = validate_tissue.Tissue(real_data, tmp_path_factory.mktemp("tissue"))

    def table(name):
        labels, values = zip(*validate_tissue.TABLES[name](tissue, 0), strict=True)
        return pd.DataFrame(list(values), [label[0] for label in labels]).groupby(level=0).mean()

    return table


def test_modules_planted_in_the_brain_go_to_their_types(measure):
    table = measure("planted")
    assert table.found.mean() > 0.65
    assert table.leaked.max() < 0.03
    assert table.silent.max() < 0.06


def test_textbook_gene_sets_go_to_their_types_or_to_none(measure):
    table = measure("biology")
    assert table.leaked.max() < 0.05
    assert table.found["myelin"] > 0.5
    assert table.found["microglial"] > 0.35


def test_mixtures_of_measured_types(measure):
    table = measure("mixtures")
    assert table.found["blood_unpaired"] > 0.42
    assert table["false"]["blood_unpaired"] < 0.08
    assert table["false"]["covid_paired"] < 0.3


def test_no_module_goes_to_a_type_that_lacks_its_genes(real_data):
    """The reference lacks the striatum's cholinergic neurons, which glial proportions follow."""
    bulk = real_data / "brain" / "cohort.tsv.gz"
    fit = detrem_dask.deconvolve(bulk, real_data / "brain" / "reference.h5ad")
    modules = detrem_dask.modules(detrem_dask.network(bulk, fit, min_expression=10))
    placed = modules[modules.cell_type != "tissue-wide"]
    assert placed.cell_type.nunique() == 5
    assert placed.groupby("module").reference_level.median().min() > 0.5
