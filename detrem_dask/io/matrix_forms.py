"""The choice between the forms of a cohort or a reference."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from detrem_dask.errors import InputError
from detrem_dask.io import anndata_forms, tenx
from detrem_dask.io.matrix import Matrix, of_array
from detrem_dask.io.opening import decoding, name_of, open_container
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.io.table import Table
from detrem_dask.io.table_forms import open_table
from detrem_dask.io.xarray_forms import of_xarray


@contextmanager
def open_source(
    source: Any, options: TableOptions, layer: str | None, profiles_in: str = "auto"
) -> Iterator[Matrix | Table]:
    """`profiles_in` applies to arrays; the other forms say where their genes are."""
    with ExitStack() as stack:
        yield as_values(open_container(source, stack), name_of(source), options, layer, profiles_in)


def as_values(
    held: Any, name: str, options: TableOptions, layer: str | None, profiles_in: str = "auto"
) -> Matrix | Table:
    """`held` is what `open_container` gave."""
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
