"""`associate`, against planted effects and without any."""

import numpy as np
import pandas as pd
import pytest

from detrem_dask import InputError, associate, deconvolve, ingest, network, tables
from tests.findings.planted_study import members, planted
from tests.support import cli, saved

CHANGED = np.arange(100, 130)
TEST = ["term", "effect", "standard_error", "p_value", "q_value"]


@pytest.fixture(scope="module")
def study():
    return planted(shift=1.5, changed=CHANGED, confounding=1.0)


@pytest.fixture(scope="module")
def found(study):
    options = {"samples": study.sheet, "trait": "group,age", "bulk": study.bulk}
    return tables(associate(study.network, **options, adjust="batch"))


def test_the_tables_have_their_columns(found):
    assert list(found["proportion_tests"])[:6] == ["cell_type", *TEST]
    assert list(found["module_tests"])[:7] == ["cell_type", "module", *TEST]
    assert list(found["gene_tests"])[:7] == ["cell_type", "gene", *TEST]
    assert set(found["gene_tests"]["term"]) == {"case vs control", "age"}


def test_the_shifted_module_is_found(found):
    hits = found["module_tests"].query("q_value < 0.05")
    assert hits[["cell_type", "term"]].values.tolist() == [["t1", "case vs control"]]
    assert hits["effect"].item() == pytest.approx(1.5, abs=0.4)


def test_genes_are_found_in_their_type_despite_a_confounded_factor(found):
    hits = found["gene_tests"].query("q_value < 0.05")
    truth = {("t2", f"g{j}") for j in CHANGED} | {("t1", f"g{j}") for j in members(1)}
    called = set(zip(hits["cell_type"], hits["gene"], strict=True))
    assert len(called & {("t2", f"g{j}") for j in CHANGED}) >= 28
    assert len(called - truth) <= 0.1 * len(called)
    assert hits.query("cell_type == 't2'")["effect"].median() == pytest.approx(1, abs=0.15)


def test_a_small_group_gives_no_false_hits():
    hits = 0
    for seed in range(8):
        own = planted(seed, samples=300, genes=120, cases=12)
        result = associate(own.network, samples=own.sheet, trait="group", bulk=own.bulk)
        hits += sum(
            bool((result[f"{k}_q_value"] < 0.05).any()) for k in ("proportion", "module", "gene")
        )
    assert hits <= 2


def test_only_the_type_that_grows_is_called():
    generator = np.random.default_rng(0)
    names, groups = [f"s{i}" for i in range(300)], np.arange(300) % 3
    amounts = generator.lognormal(0, 0.3, (300, 5)) * [6, 2, 1, 0.5, 0.2]
    amounts[groups == 2, 0] *= 2
    shares = pd.DataFrame(amounts / amounts.sum(axis=1, keepdims=True), names, list("abcde"))
    sheet = pd.DataFrame({"stage": np.array(["early", "mid", "late"])[groups]}, names)
    result = tables(associate(shares, samples=sheet, trait="stage", baseline="mid"))
    assert list(result) == ["proportion_tests"]
    hits = result["proportion_tests"].query("q_value < 0.01")
    assert hits[["cell_type", "term"]].values.tolist() == [["a", "late vs mid"]]
    assert hits["effect"].item() == pytest.approx(1, abs=0.15)


def test_a_measures_effect_is_for_one_unit(study):
    sheet = study.sheet.assign(dose=10 * study.scores[:, 0] + study.sheet["age"] / 100)
    result = associate(study.network, samples=sheet, trait="dose")
    assert result.module_effect[0, 0] == pytest.approx(0.1, abs=0.002)


def test_repeated_samples_add_nothing(study):
    once = associate(study.fit, samples=study.sheet, trait="group")
    names, again = [f"r{i}" for i in range(600)], np.repeat(np.arange(200), 3)
    sheet = study.sheet.iloc[again].assign(donor=study.sheet.index[again]).set_axis(names)
    fit = study.fit.isel(sample=again).assign_coords(sample=names)
    thrice = associate(fit, samples=sheet, trait="group", donor_key="donor")
    np.testing.assert_allclose(thrice.proportion_p_value, once.proportion_p_value, rtol=1e-6)


def test_the_sheet_completes_the_repeats_that_expression_shows(study):
    donors = np.arange(200) // 2
    sheet = study.sheet.assign(age=study.sheet["age"].to_numpy()[donors])
    network = study.network.assign(donor=("sample", np.where(donors < 20, donors, np.arange(200))))
    assert associate(network, samples=sheet, trait="age").trait_donors.item() == 100
    assert associate(network, samples=study.sheet, trait="age").trait_donors.item() == 180


def test_samples_without_the_trait_are_left_out(study, caplog):
    sheet = study.sheet.assign(age=study.sheet["age"].where(np.arange(200) >= 20))
    gaps = associate(study.fit, samples=sheet, trait="age")
    assert "no 'age'" in caplog.text
    rest = associate(study.fit.isel(sample=slice(20, None)), samples=sheet, trait="age")
    np.testing.assert_allclose(gaps.proportion_p_value, rest.proportion_p_value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trait": "grup"}, "lacks. Did you mean 'group'"),
        ({"trait": "tissue"}, "'brain' in every sample"),
        ({"trait": "empty"}, "is empty for every sample"),
        ({"trait": "group", "adjust": "site"}, "'site' is confounded with the trait 'group'"),
        ({"trait": "name"}, "200 different values"),
        ({"trait": "group", "donor_key": "site"}, "at least 3 donors"),
        ({"trait": "group", "baseline": "well"}, "groups are 'control', 'case'"),
    ],
)
def test_refusals(study, options, message):
    sheet = study.sheet.assign(tissue="brain", empty=np.nan, site=study.sheet["group"] + "s")
    with pytest.raises(InputError, match=message):
        associate(study.fit, samples=sheet.assign(name=sheet.index + "x"), **options)


def test_a_network_without_scores_on_the_command_line(study, tmp_path):
    bulk, sheet = saved(study.bulk, tmp_path / "b.tsv"), saved(study.sheet, tmp_path / "s.tsv")
    network(bulk, study.proportions, method="csnet", genes=study.bulk.index[:45], out=tmp_path)
    command = ["associate", tmp_path, "--samples", sheet, "--trait", "group", "--out", tmp_path]
    assert cli(*command, "--bulk", bulk, "--dry-run") == 0
    assert not (tmp_path / "association.zarr").exists()
    assert cli(*command, "--bulk", bulk) == 0
    first = (tmp_path / "gene_tests.tsv").read_bytes()
    assert cli(*command, "--bulk", bulk) == 0
    assert (tmp_path / "gene_tests.tsv").read_bytes() == first
    assert cli(*command) == 2
    assert cli(*command, "--overwrite") == 0
    assert not (tmp_path / "gene_tests.tsv").exists()
    best = pd.read_csv(tmp_path / "module_tests.tsv", sep="\t").nsmallest(1, "p_value").iloc[0]
    assert best["q_value"] < 1e-6
    assert int(best["hubs"].split(",")[0][1:]) in members(1)


def test_on_a_real_cohort_sex_is_found_and_random_groups_are_not(real_data):
    brain, generator = real_data / "brain", np.random.default_rng(0)
    cohort, sheet = (
        ingest(brain / "cohort.tsv.gz"),
        pd.read_csv(brain / "cohort_samples.csv", index_col=0),
    )
    donors = sheet.groupby(
        ["clinical_diagnosis", "gender", "age_at_death", "post-mortem_interval"]
    ).ngroup()
    splits = {f"split {n}": (generator.permutation(75) % 2)[donors] for n in range(5)}
    result = associate(
        deconvolve(cohort, brain / "reference.h5ad"),
        samples=sheet.assign(donor=donors, **splits),
        trait=["gender", *splits],
        donor_key="donor",
        bulk=cohort,
        genes=["XIST", "UTY", *cohort["gene"].values[::20]],
    )
    sex = result.sel(term="male vs female", cell_type="neuron", gene=["XIST", "UTY"])
    assert (sex["gene_q_value"] < 0.01).all()
    assert np.sign(sex["gene_effect"]).values.tolist() == [-1, 1]
    assert (result["gene_q_value"][1:] < 0.05).any(["cell_type", "gene"]).sum() <= 1
    assert 0.02 < (result["gene_tissue_p_value"][1:] < 0.05).mean() < 0.07
