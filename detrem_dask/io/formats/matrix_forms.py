"""The choice between the forms of a cohort or a reference."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from detrem_dask.errors import InputError
from detrem_dask.io.formats import anndata_forms, tenx
from detrem_dask.io.formats.containers import open_container
from detrem_dask.io.formats.matrix import Matrix, of_array
from detrem_dask.io.formats.xarray_forms import of_xarray
from detrem_dask.io.opening import decoding, name_of
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.tables import roles
from detrem_dask.io.tables.table import Table
from detrem_dask.io.tables.table_forms import of_frame, open_table

logger = logging.getLogger(__name__)


@contextmanager
def open_source(
    source: Any, options: TableOptions, layer: str | None, profiles_in: str, memory: int | None
) -> Iterator[Matrix | Table]:
    """`profiles_in` applies to arrays; the other forms say where their genes are."""
    with ExitStack() as stack:
        yield as_values(
            open_container(source, stack, memory), name_of(source), options, layer, profiles_in
        )


def as_values(
    held: Any, name: str, options: TableOptions, layer: str | None, profiles_in: str = "auto"
) -> Matrix | Table:
    """`held` is what `open_container` gave."""
    found = _opened(held, name, options, layer, profiles_in)
    if isinstance(found, Table):
        return found
    columns = [("", found.genes), *found.gene_columns.items()]
    if options.gene_key is None and not roles.is_row_numbers(*columns[0]):
        return found
    if not (key := roles.find_key(columns, roles.GENES, name, options.gene_key)):
        return found
    heading, names = columns.pop(key)
    logger.info(f"{name}: the genes are in the column {heading!r}")
    genes = [new if old else "" for old, new in zip(found.genes, names, strict=True)]
    return replace(found, genes=genes, gene_columns={k or "index": c for k, c in columns})


def _opened(
    held: Any, name: str, options: TableOptions, layer: str | None, profiles_in: str
) -> Matrix | Table:
    if hasattr(type(held), "read_values"):
        found = held.read_values(layer, profiles_in)
        return found if isinstance(found, Matrix) else of_frame(found, name, options)
    if isinstance(held, str | Path):
        return (
            tenx.of_folder(Path(held), options)
            if Path(held).is_dir()
            else open_table(held, options)
        )
    if hasattr(held, "require_group"):
        with decoding(name):
            if "obs" in held:
                return anndata_forms.of_stored(held, name, layer)
            return tenx.of_hdf5(held, name)
    if hasattr(held, "obs_names"):
        return anndata_forms.of_object(held, name, layer)
    is_frame = hasattr(held, "iloc") or hasattr(held, "column_names")
    if not hasattr(held, "data_vars") and (is_frame or len(getattr(held, "shape", ())) != 2):
        return open_table(held, options)
    if hasattr(held, "dims"):
        return of_xarray(held, name, layer, profiles_in)
    if profiles_in == "auto":
        raise InputError(
            f"{name} has no labels. Wrap it in an xarray.DataArray or an AnnData that has them. "
            "A cohort's genes and samples are numbered from 0 if you set samples_in."
        )
    by_gene = profiles_in == "columns"
    labels = [list(map(str, range(size))) for size in held.shape]
    return of_array(name, held, labels[by_gene].copy, labels[not by_gene], by_gene)
