"""The public functions. `takes` gives each the keywords of its command's options.

Inputs may be paths, or pandas, xarray, AnnData and Dask objects. Without `out`, a result lives in
memory, or in a temporary folder if it is large. Work runs on the active Dask client, if any.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from detrem_dask.api.calls import call, located, presented, python_spelling
from detrem_dask.api.signatures import takes
from detrem_dask.engine.storage import files
from detrem_dask.errors import InputError
from detrem_dask.networks.query.edge_options import EdgeSelection

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from anndata import AnnData
    from matplotlib.figure import Figure
    from scipy.sparse import csr_array

    from detrem_dask.networks.query.edges import Edges

Location: TypeAlias = "str | os.PathLike[str]"
Data: TypeAlias = "Location | pd.DataFrame | xr.Dataset | xr.DataArray | AnnData | Collection[Any]"


@takes("ingest")
def ingest(bulk: Data | Sequence[Data], **options: Any) -> xr.Dataset:
    """Turn a bulk cohort into a store, which later calls read quickly.

    Returns
    -------
    xarray.Dataset
        `expression(sample, gene)`, with each sample's and each gene's total.

    Examples
    --------
    >>> cohort = detrem_dask.ingest("cohort.tsv.gz", out="cohort.zarr")
    """
    return call("ingest", bulk=bulk, **options)


@takes("reference")
def reference(reference: Data, **options: Any) -> xr.Dataset:
    """Summarise a single-cell reference by subject and cell type.

    Returns
    -------
    xarray.Dataset
        `total(subject, cell_type, gene)` and `cells(subject, cell_type)`.

    Examples
    --------
    >>> summary = detrem_dask.reference("nuclei.h5ad")
    >>> summary.cells.to_pandas()
    """
    return call("reference", reference=reference, **options)


@takes("deconvolve")
def deconvolve(
    bulk: Data | Sequence[Data], reference: Data | Sequence[Data], **options: Any
) -> xr.Dataset:
    """Estimate each sample's cell-type proportions.

    Returns
    -------
    xarray.Dataset
        `cell_fraction` and `rna_fraction` by (sample, cell_type), and each sample's fit.

    Examples
    --------
    >>> fit = detrem_dask.deconvolve("cohort.tsv.gz", "nuclei.h5ad", out="results")
    >>> fit.cell_fraction.to_pandas()
    """
    return call("deconvolve", bulk=bulk, reference=reference, **options)


@takes("network")
def network(
    bulk: Data | Sequence[Data], proportions: Data | None = None, **options: Any
) -> xr.Dataset:
    """Estimate each cell type's gene co-expression network.

    Returns
    -------
    xarray.Dataset
        `correlation(cell_type, gene_a, gene_b)`, which is 0 where there is no edge.

    Examples
    --------
    >>> networks = detrem_dask.network("cohort.tsv.gz", "results", top_genes=200, out="results")
    >>> networks.correlation.isel(cell_type=0).to_pandas()
    """
    return call("network", bulk=bulk, proportions=proportions, **options)


@takes("compare")
def compare(bulk: Data | Sequence[Data], proportions: Data, **options: Any) -> xr.Dataset:
    """Compare two groups of samples in co-expression, mean expression and proportions.

    Returns
    -------
    xarray.Dataset
        `difference(cell_type, gene_a, gene_b)`, and the tests of means and proportions.

    Examples
    --------
    >>> differences = detrem_dask.compare(
    ...     "cohort.tsv.gz", "results", samples="samples.tsv", group_key="group", top_genes=200
    ... )
    """
    return call("compare", bulk=bulk, proportions=proportions, **options)


@takes("expression")
def expression(bulk: Data | Sequence[Data], proportions: Data, **options: Any) -> xr.Dataset:
    """Estimate each sample's expression in each cell type, with bMIND.

    Returns
    -------
    xarray.Dataset
        `expression(cell_type, gene, sample)` as log2(x + 1), and its `standard_deviation`.

    Examples
    --------
    >>> profiles = detrem_dask.expression("cohort.tsv.gz", "results", top_genes=20)
    """
    return call("expression", bulk=bulk, proportions=proportions, **options)


@takes("profile-network")
def profile_network(profiles: Data, **options: Any) -> xr.Dataset:
    """Correlate each type's profiles, from a reference or from `expression`.

    Returns
    -------
    xarray.Dataset
        `correlation(cell_type, gene_a, gene_b)`.

    Examples
    --------
    >>> measured = detrem_dask.profile_network("nuclei.h5ad", genes="genes.txt", threshold=0.5)
    """
    return call("profile-network", profiles=profiles, **options)


@takes("sensitivity")
def sensitivity(bulk: Data | Sequence[Data], proportions: Data, **options: Any) -> xr.Dataset:
    """Measure how each edge holds up when the proportions are perturbed.

    Returns
    -------
    xarray.Dataset
        The network, and for each scenario the share of replicates that keep an edge.

    Examples
    --------
    >>> checked = detrem_dask.sensitivity("cohort.tsv.gz", "results", top_genes=50, replicates=1)
    >>> checked.kept.mean("replicate").to_pandas()
    """
    return call("sensitivity", bulk=bulk, proportions=proportions, **options)


@takes("run")
def run(config: Location, **options: Any) -> dict[str, xr.Dataset]:
    """Run the whole pipeline from a config file.

    Returns
    -------
    dict
        Its `deconvolution` and `network`, and any `association`, `enrichment` and `replication`.

    Examples
    --------
    >>> results = detrem_dask.run("study.toml", out="again")
    """
    return call("run", config=config, **options)


@takes("demo")
def demo(out: Location, **options: Any) -> dict[str, xr.Dataset]:
    """Simulate a small study in `out`, and run everything on it.

    Returns
    -------
    dict
        Its `deconvolution` and its `network`.

    Examples
    --------
    >>> detrem_dask.demo("demo", dry_run=True)
    """
    return call("demo", out=out, **options)


@takes("simulate reference")
def simulate_reference(out: Location, **options: Any) -> None:
    """Simulate a single-nucleus reference.

    Returns
    -------
    None
        `out` is an .h5ad file.

    Examples
    --------
    >>> detrem_dask.simulate_reference("simulated.h5ad", cell_count=500)
    """
    return call("simulate reference", out=out, **options)


@takes("simulate bulk")
def simulate_bulk(out: Location, **options: Any) -> xr.Dataset:
    """Simulate mixtures with known proportions.

    Returns
    -------
    xarray.Dataset
        The cohort. Its truth is beside it in `out`.

    Examples
    --------
    >>> cohort = detrem_dask.simulate_bulk("mixtures", sample_count=50)
    """
    return call("simulate bulk", out=out, **options)


@takes("simulate network")
def simulate_network(out: Location, **options: Any) -> xr.Dataset:
    """Simulate a cohort with known networks.

    Returns
    -------
    xarray.Dataset
        The cohort. Its truth is beside it in `out`.

    Examples
    --------
    >>> cohort = detrem_dask.simulate_network("simulated", sample_count=50)
    """
    return call("simulate network", out=out, **options)


@takes("evaluate")
def evaluate(estimate: Data, **options: Any) -> pd.DataFrame:
    """Score proportions or a network against the truth.

    Returns
    -------
    pandas.DataFrame
        A row of scores for each cell type.

    Examples
    --------
    >>> detrem_dask.evaluate("results/rna_fractions.tsv", truth="true_rna_fractions.tsv")
    """
    return call("evaluate", estimate=estimate, **options)


@takes("modules")
def modules(folder: Data, **options: Any) -> pd.DataFrame:
    """List each cell type's co-expression modules and their hubs.

    Returns
    -------
    pandas.DataFrame
        A row for each gene of each module, hubs first. Only `out` writes a file.

    Examples
    --------
    >>> detrem_dask.modules("results").query("hub_rank <= 5")
    """
    return call("modules", folder=folder, **{"out": None, **options})


@takes("associate")
def associate(folder: Data, **options: Any) -> xr.Dataset:
    """Test traits against proportions, module scores and, with `bulk`, each type's genes.

    Returns
    -------
    xarray.Dataset
        Effects, standard errors, p-values and q-values by term. `tables` lists them.

    Examples
    --------
    >>> tests = detrem_dask.associate("results", samples="samples.tsv", trait="group")
    >>> detrem_dask.tables(tests)["proportion_tests"]
    """
    return call("associate", folder=folder, **options)


@takes("enrich")
def enrich(folder: Data, gene_sets: Data, **options: Any) -> xr.Dataset:
    """Annotate modules with gene sets, and test whether each set co-expresses in each type.

    Returns
    -------
    xarray.Dataset
        `overlap(module, gene_set)` and `set_coexpression(cell_type, gene_set)`, with their tests.

    Examples
    --------
    >>> detrem_dask.tables(detrem_dask.enrich("results", "genes.txt"))["set_coexpression"]
    """
    return call("enrich", folder=folder, gene_sets=gene_sets, **options)


@takes("replicate")
def replicate(
    folder: Data, bulk: Data | Sequence[Data], proportions: Data, **options: Any
) -> xr.Dataset:
    """Score a network's modules in another cohort, and test how well each is preserved.

    Returns
    -------
    xarray.Dataset
        `module_score(sample, module)`, and `preservation_z(module)` with its test.

    Examples
    --------
    >>> detrem_dask.replicate("results", "cohort.tsv.gz", "results").preservation_z.to_pandas()
    """
    return call("replicate", folder=folder, bulk=bulk, proportions=proportions, **options)


def tables(folder: Data) -> dict[str, pd.DataFrame]:
    """List the results of `associate`, `enrich` and `replicate` as their TSV files do.

    Parameters
    ----------
    folder : Data
        What one of them returned, or its output folder.

    Returns
    -------
    dict
        A DataFrame for each file, by its name without `.tsv`.

    Examples
    --------
    >>> tests = detrem_dask.associate("results", samples="samples.tsv", trait="group")
    >>> detrem_dask.tables(tests)["proportion_tests"].query("q_value < 0.05")
    """
    from detrem_dask.findings.finding_tables import all_tables

    with python_spelling():
        return all_tables(os.fspath(folder) if isinstance(folder, os.PathLike) else folder)


@takes("matrix")
def matrix(folder: Data, genes: Data, **options: Any) -> xr.Dataset:
    """Take a gene set's correlation matrices from a network.

    Returns
    -------
    xarray.Dataset
        `correlation(cell_type, gene_a, gene_b)`, in the order of `genes`.

    Examples
    --------
    >>> detrem_dask.matrix("results", "genes.txt").correlation
    """
    return call("matrix", folder=folder, genes=genes, **{"out": None, **options})


@takes("plot")
def plot(folder: Data, **options: Any) -> Figure:
    """Draw one figure.

    Returns
    -------
    matplotlib.figure.Figure
        Only `out` writes a file.

    Examples
    --------
    >>> detrem_dask.plot("results", samples="samples.tsv", group="group").savefig("groups.pdf")
    """
    return call("plot", folder=folder, **{"out": None, **options})


@takes("report")
def write_report(folder: Data, **options: Any) -> str:
    """Write results as one HTML page.

    Returns
    -------
    str
        Where the page is. For Datasets that have no folder, it is in the working directory.

    Examples
    --------
    >>> detrem_dask.write_report("results")
    """
    return call("report", folder=folder, **options)


@takes("status")
def status(folder: Data, **options: Any) -> None:
    """Print a result's progress and settings, and check every chunk.

    Returns
    -------
    None
        It raises if the result is unfinished or damaged.

    Examples
    --------
    >>> detrem_dask.status("results")
    """
    call("status", folder=folder, **options)


@takes(EdgeSelection)
def edges(folder: Data, **options: Any) -> pd.DataFrame:
    """List a network's edges, each pair once.

    Returns
    -------
    pandas.DataFrame
        `cell_type`, `gene_a`, `gene_b`, and each edge's values.

    Examples
    --------
    >>> detrem_dask.edges("results", top=100)
    """
    with python_spelling():
        return _selected(folder=folder, **options).frame()


@takes("edges")
def export_edges(folder: Data, out: Location, **options: Any) -> None:
    """Write a network's edges as TSV, Parquet or GraphML, without holding them all in memory.

    Returns
    -------
    None
        The name of `out` chooses the format.

    Examples
    --------
    >>> detrem_dask.export_edges("results", "edges.parquet")
    """
    call("edges", folder=folder, out=out, **options)


@takes(EdgeSelection, "cell_types")
def sparse_matrix(folder: Data, cell_type: str, **options: Any) -> csr_array:
    """Take one type's edges as a symmetric sparse matrix.

    Parameters
    ----------
    cell_type : str
        The type whose edges to take.

    Returns
    -------
    scipy.sparse.csr_array
        Over the network's genes, in their order, with no diagonal.

    Examples
    --------
    >>> detrem_dask.sparse_matrix("results", "type_1")
    """
    with python_spelling():
        return _selected(folder=folder, cell_types=[cell_type], **options).sparse()


def open_store(location: Location) -> xr.Dataset:
    """Open a finished store lazily. Unlike plain xarray, it raises on a lost chunk.

    Parameters
    ----------
    location : Location
        A store, such as `results/network.zarr`.

    Returns
    -------
    xarray.Dataset
        Reading it raises once the store has been replaced.

    Examples
    --------
    >>> networks = detrem_dask.open_store("results/network.zarr")
    """
    from detrem_dask.engine.storage import Store
    from detrem_dask.engine.storage.store import is_ours

    if not is_ours(files.resolve(os.fspath(location))):
        raise InputError(f"{location} is not a detrem-dask store.")
    return presented(Store(os.fspath(location)))


def _selected(**values: Any) -> Edges:
    from detrem_dask.networks.query.edges import select_edges

    return select_edges(EdgeSelection.parse(located(values)))


__all__ = [
    "associate",
    "compare",
    "deconvolve",
    "demo",
    "edges",
    "enrich",
    "evaluate",
    "export_edges",
    "expression",
    "ingest",
    "matrix",
    "modules",
    "network",
    "open_store",
    "plot",
    "profile_network",
    "reference",
    "replicate",
    "run",
    "sensitivity",
    "simulate_bulk",
    "simulate_network",
    "simulate_reference",
    "sparse_matrix",
    "status",
    "tables",
    "write_report",
]
