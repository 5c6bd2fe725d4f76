"""`matrix`."""

import logging
from pathlib import Path

import numpy as np
import xarray as xr

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.data.results import open_results
from detrem_dask.engine.storage import creating
from detrem_dask.errors import InputError
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.query.matrix_options import MOST_GENES, MatrixCommand
from detrem_dask.networks.query.submatrix import submatrix

logger = logging.getLogger(__name__)


def matrix(options: MatrixCommand) -> xr.Dataset:
    if options.out is None:
        return _matrices(options)
    with creating(options.out, overwrite=options.overwrite) as path:
        result = _matrices(options)
        _write(result, path)
    logger.info("Wrote the matrices of %s genes to %s", f"{len(result['gene']):,}", options.out)
    return result


def _matrices(options: MatrixCommand) -> xr.Dataset:
    network = open_results(options.folder).network()
    name = network.values[0]
    if options.semidefinite and name != "correlation":
        raise InputError(f"--semidefinite needs correlations, and this result holds {name!r}.")
    types = type_positions(options.cell_types, network.cell_types, "--cell-types")
    genes = listed_genes(options.genes, options, network.genes, "the network")
    if len(genes) > MOST_GENES:
        raise InputError(
            f"--genes names {len(genes):,} of the network's genes, and the limit is "
            f"{MOST_GENES:,}. Export more with `edges`, or open the store with xarray."
        )
    values, ids = submatrix(network, genes, types), network.genes.take(genes).ids
    type_names = [network.cell_types[k] for k in types]
    result = xr.Dataset(coords={"cell_type": type_names, "gene": ids, "gene_a": ids, "gene_b": ids})
    if options.semidefinite:
        from detrem_dask.networks.query.semidefinite_math import nearest_correlation

        given, values = values, np.stack([nearest_correlation(own) for own in values])
        result["distance"] = "cell_type", np.linalg.norm(values - given, axis=(1, 2))
        for type_name, distance in zip(type_names, result["distance"].values, strict=True):
            logger.info("%s: moved by %.3g in the Frobenius norm", type_name, distance)
    estimable = network.estimable[types][:, genes]
    return result.assign(
        {
            name: (("cell_type", "gene_a", "gene_b"), values),
            "estimable": (("cell_type", "gene"), estimable),
        }
    )


def _write(result: xr.Dataset, path: Path) -> None:
    """The types' matrices, one below the other."""
    genes = result["gene"].values.tolist()
    (values,) = (array.values for array in result.data_vars.values() if array.ndim == 3)
    with path.open("wb") as file:
        file.write(tsv(["cell_type", "gene", "estimable", *genes], []))
        for k, name in enumerate(result["cell_type"].values.tolist()):
            flags = result["estimable"].values[k].tolist()
            for gene, flag, row in zip(genes, flags, values[k], strict=True):
                file.write(tsv([name, gene, flag, *row.tolist()], []))
