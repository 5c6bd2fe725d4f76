"""Cells that the reference lacks, and references that do not fit."""

import numpy as np
import pandas as pd
import pytest

import detrem_dask
from tests.deconvolution.planted import GENES, rmse, shares, study
from tests.support import table


@pytest.fixture(scope="module")
def planted():
    return study(samples=24, bias_spread=0.5)


@pytest.fixture(scope="module")
def invaded(planted):
    """Half of the samples hold up to 70% of a cell that also has a tenth of one type's markers."""
    generator = np.random.default_rng(1)
    foreign = planted.signature.min(axis=1) * generator.lognormal(0, 0.6, len(GENES))
    foreign.iloc[2:40:4] = planted.signature["c"].iloc[2:40:4]
    foreign = (foreign * planted.bias).pipe(lambda v: v / v.sum())
    share = np.r_[np.zeros(12), np.linspace(0.1, 0.7, 12)]
    bulk = planted.bulk / planted.bulk.sum() * (1 - share) + np.outer(foreign, share)
    return share, 1e6 * bulk, detrem_dask.deconvolve(1e6 * bulk, planted.pseudobulk)


def test_the_unexplained_share_follows_the_foreign_cells(invaded):
    share, _, found = invaded
    assert np.corrcoef(found.unexplained_share, share)[0, 1] > 0.95
    assert found.unexplained_share[:12].max() < 0.05
    assert found.outlier[-1] and not found.outlier[:12].any()


def test_foreign_cells_sway_the_known_types_little_and_widen_their_intervals(planted, invaded):
    _, bulk, found = invaded
    worst = planted.cells[-4:]
    plain = detrem_dask.deconvolve(bulk, planted.pseudobulk, method="detrem")
    assert rmse(found.cell_fraction, worst) < rmse(plain.cell_fraction, worst) / 2
    assert rmse(found.cell_fraction, planted.cells[:12]) < 0.025
    width = (found.rna_fraction_upper - found.rna_fraction_lower).mean("cell_type")
    assert width[-4:].min() > 3 * width[:12].max()


def test_a_complete_reference_explains_nearly_all(planted):
    found = detrem_dask.deconvolve(planted.bulk, planted.pseudobulk)
    assert found.unexplained_share.max() < 0.05
    assert found.verdict.values.tolist() == ["detected"] * 4


@pytest.mark.parametrize("method", ["robust", "nnls"])
def test_verdicts_tell_an_absent_type_from_one_that_cannot_be_seen(planted, method, tmp_path):
    signature = planted.signature.copy()
    signature.iloc[3:400:4, :3] /= 20  # The last type's markers are clean.
    signature["twin"] = signature["a"] * np.random.default_rng(0).lognormal(0, 0.05, len(GENES))
    cells = planted.cells.assign(d=0, twin=0.02)
    detrem_dask.deconvolve(signature @ cells.T, signature, method=method, out=tmp_path)
    verdicts = table(tmp_path / "type_checks.tsv")["verdict"]
    assert verdicts[["b", "d", "twin"]].tolist() == ["detected", "absent", "undetectable"]


def test_a_reference_of_another_tissue_gets_no_clean_report(planted, tmp_path, caplog):
    other = planted.signature.set_axis(np.random.default_rng(0).permutation(GENES))
    found = detrem_dask.deconvolve(planted.bulk, other, out=tmp_path)
    assert set(found.verdict.values) == {"unreliable"}
    assert "The reference does not fit this cohort" in caplog.text
    detrem_dask.write_report(tmp_path)
    assert "The reference does not fit" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["robust", "nnls", "detrem"])
@pytest.mark.parametrize("way", ["signature", "markers", "cells"])
def test_shares_are_right_when_only_markers_are_used(planted, method, way):
    """The first type's markers are five times as many as the others', so sums over them mislead."""
    sizes = planted.signature.sum().rename("size").rename_axis("cell_type")
    markers = GENES[:400:4] + [gene for k in (1, 2, 3) for gene in GENES[k:80:4]]
    options = {"cell_sizes": sizes}
    if way == "signature":
        reference = (1e6 * planted.signature / sizes).loc[markers]
    elif way == "cells":
        reference = study(1, subject_spread=0).pseudobulk[:, markers].copy()
    else:
        reference, options = planted.signature, {"markers": markers}
    bulk = planted.signature @ planted.cells.T
    found = detrem_dask.deconvolve(bulk, reference, method=method, **options)
    rna = pd.DataFrame(shares((planted.cells * sizes).to_numpy()), bulk.columns, sizes.index)
    assert rmse(found.cell_fraction, planted.cells) < 0.005
    assert rmse(found.rna_fraction, rna) < 0.005
    assert found.sizes["reference_gene"] == (len(GENES) if way == "markers" else len(markers))


def test_shallow_samples_are_not_taken_for_foreign_ones(planted):
    reads = np.random.default_rng(0).poisson(1500 * planted.bulk / planted.bulk.sum())
    found = detrem_dask.deconvolve(planted.bulk * 0 + reads, planted.pseudobulk)
    assert found.unexplained_share.mean() < 0.1
    assert rmse(found.cell_fraction, planted.cells) < 0.05


def test_real_nuclei_that_do_not_fit_are_unreliable(real_data):
    brain = real_data / "brain"
    found = detrem_dask.deconvolve(brain / "cohort.tsv.gz", brain / "nuclei_pseudobulk.h5ad")
    assert set(found.verdict.values) == {"unreliable"}


def test_a_tumour_is_flagged_and_not_called_t_cells(real_data):
    reference = real_data / "blood" / "reference_hao.h5ad"
    found = detrem_dask.deconvolve(real_data / "tumour" / "bulk.tsv.gz", reference)
    assert found.outlier.values.tolist() == [True, True, False, False]
    assert found.unexplained_share[0] > 0.6
    assert found.cell_fraction[0].idxmax() == "B"
