"""Files exactly as other tools wrote them, against readers that are told their layout."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import detrem_dask
from detrem_dask.errors import InputError
from detrem_dask.io.proportion_tables import read_proportions
from detrem_dask.io.reading_options import ReferenceOptions, TableOptions
from detrem_dask.io.reference_counts import read_reference
from tests.io.saving import bulk_rows
from tests.support import table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


def plain(path, **layout):
    told = {"sep": "\t", "index_col": 0, "keep_default_na": False, "float_precision": "round_trip"}
    return pd.read_csv(path, **told | layout)


def assert_cohort(found, samples, expected):
    expected = expected.groupby(level=0, sort=False).sum()
    assert (found[0], list(found[1])) == (samples, list(expected.index))
    np.testing.assert_allclose(list(found[1].values()), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "layout", "part", "sample"),
    [
        ("featurecounts.txt", {"skiprows": 1}, np.s_[:, 5:], None),
        ("htseq_counts.tsv", {"header": None}, np.s_[:-5, :], "htseq_counts"),
        ("htseq_with_header.tsv", {}, np.s_[:-5, :], "htseq_with_header"),
        ("star_ReadsPerGene.out.tab", {"header": None}, np.s_[4:, :1], "star"),
        ("rnaseqc_gene_reads.gct", {"skiprows": 2}, np.s_[:, 1:], "rnaseqc_gene_reads"),
        ("GSE92377_FPKM_summary.csv", {"sep": ","}, np.s_[:, :], None),
    ],
)
def test_a_tools_table(formats, tmp_path, name, layout, part, sample):
    expected = plain(formats / name, **layout).iloc[part]
    # Dates are kept apart, and not summed.
    is_repeated_date = expected.index.duplicated() & expected.index.str.fullmatch(r"\d+-[A-Z]\w\w")
    expected.index = expected.index + np.where(is_repeated_date, " (2)", "")
    found = bulk_rows(tmp_path, formats / name)
    assert_cohort(found, [sample] if sample else list(expected), expected)


def test_rsem_files_are_merged(formats, tmp_path):
    samples = ["ERR188021", "ERR188088"]
    paths = [formats / f"{sample}.genes.results" for sample in samples]
    expected = pd.concat([plain(path)["expected_count"] for path in paths], axis=1)
    assert_cohort(bulk_rows(tmp_path, *paths), samples, expected)


def test_salmons_transcripts_ask_for_a_map(formats, tmp_path):
    path = formats / "salmon_quant.sf"
    with pytest.raises(InputError, match=r"holds transcripts.*--gene-map"):
        bulk_rows(tmp_path, path)
    counts = plain(path)[["NumReads"]]
    genes = {transcript: f"g{number // 3}" for number, transcript in enumerate(counts.index)}
    assert_cohort(bulk_rows(tmp_path, path, gene_map=genes), ["salmon"], counts.rename(genes))


def ten_x(path):
    """Counts (gene, barcode)."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            group = file["matrix"]
            parts = tuple(group[name][:] for name in ("data", "indices", "indptr"))
            counts = sp.csc_matrix(parts, group["shape"][:])
            labels = [group[name][:].astype(str) for name in ("features/id", "barcodes")]
    else:
        barcodes, features, matrix = sorted(path.iterdir())
        counts = scipy.io.mmread(matrix)
        labels = [plain(member, header=None).index for member in (features, barcodes)]
    return pd.DataFrame(counts.toarray(), *labels)


@pytest.mark.parametrize("name", ["10x_v1", "10x_v3", "10x_v3.h5"])
def test_cell_rangers_matrices(formats, name):
    counts = ten_x(formats / name)
    types = np.resize(["a", "b", "c"], counts.shape[1])
    cells = pd.DataFrame({"cell_type": types, "subject": "one"}, counts.columns)
    found = read_reference(formats / name, ReferenceOptions(cells=cells[::-1]))
    assert (found.genes.ids, found.cells.sum()) == (list(counts.index), counts.shape[1])
    np.testing.assert_array_equal(found.totals[0], counts.T.groupby(types).sum())


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
def test_an_older_anndata(formats):
    path = formats / "old_anndata.h5ad"
    cells = anndata.read_h5ad(path)
    expected = cells.to_df().astype(float).groupby(cells.obs["label"].astype(str), sort=False).sum()
    found = read_reference(path, ReferenceOptions(cell_type_key="label", subject_key="none"))
    assert (found.cell_types, found.genes.ids) == (list(expected.index), list(expected))
    np.testing.assert_allclose(found.totals[0], expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["cibersort_results.txt", "CIBERSORTx_Adjusted.txt"])
def test_cibersorts_fit_columns_are_not_types(formats, name):
    expected = plain(formats / name).iloc[:, :-3]
    found = read_proportions(formats / name, TableOptions())
    assert (found.samples, found.cell_types) == (list(expected.index), list(expected))
    np.testing.assert_array_equal(found.values, expected)


@pytest.fixture(scope="module")
def cohort(real_data):
    return detrem_dask.ingest(real_data / "brain" / "cohort.tsv.gz")


@pytest.mark.parametrize(
    ("name", "neurons"),
    [("nuclei_pseudobulk.h5ad", "Excitatory"), ("nuclei_signature.tsv.gz", "Neurons")],
)
def test_nuclei_deconvolve_the_real_cohort(real_data, cohort, name, neurons):
    found = detrem_dask.deconvolve(cohort, real_data / "brain" / name).cell_fraction.to_pandas()
    np.testing.assert_allclose(found.sum(axis=1, skipna=False), np.ones(201))
    from_cells = table(real_data / "brain" / "expected" / "cohort" / "detrem.tsv")
    assert found[neurons].corr(from_cells["neuron"]) > 0.85
