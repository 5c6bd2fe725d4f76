"""The choice between the forms of a matrix that is not a table."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from detrem_dask.errors import InputError, some
from detrem_dask.io import anndata_forms, tenx
from detrem_dask.io.anndata_forms import texts_of
from detrem_dask.io.expression_table import has_genes_in_columns
from detrem_dask.io.matrix import Matrix, code, of_array
from detrem_dask.io.opening import decoding, first_bytes, name_of
from detrem_dask.io.reading_options import TableOptions

_HDF5 = b"\x89HDF"


def is_matrix(source: Any) -> bool:
    if isinstance(source, str | Path):
        return Path(source).is_dir() or first_bytes(Path(source)).startswith(_HDF5)
    is_frame = hasattr(source, "iloc") or hasattr(source, "column_names")
    return hasattr(source, "data_vars") or (not is_frame and len(getattr(source, "shape", ())) == 2)


@contextmanager
def open_matrix(
    source: Any, options: TableOptions, layer: str | None, profiles_in: str = "auto"
) -> Iterator[Matrix]:
    """`profiles_in` applies to arrays; the other forms say where their genes are."""
    name = name_of(source)
    with ExitStack() as stack:
        if isinstance(source, str | Path):
            with decoding(name):
                matrix = _of_path(Path(source), options, layer, stack)
        elif hasattr(source, "obs_names"):
            matrix = anndata_forms.of_object(source, name, layer)
        elif hasattr(source, "dims"):
            matrix = _of_xarray(source, name, layer, profiles_in)
        else:
            matrix = _of_bare_array(source, name, profiles_in)
        yield matrix


def _of_path(path: Path, options: TableOptions, layer: str | None, stack: ExitStack) -> Matrix:
    if not path.is_dir():
        import h5py

        # Each chunk is read once, so a cache would only add a copy.
        root = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
        if "obs" not in root:
            return tenx.of_hdf5(root, str(path))
        if isinstance(root["obs"], h5py.Dataset):  # Before anndata 0.7
            import anndata

            return anndata_forms.of_object(anndata.read_h5ad(path), str(path), layer)
    elif (path / "obs").is_dir():
        import zarr

        root = zarr.open_group(path, mode="r")
    else:
        return tenx.of_folder(path, options)
    return anndata_forms.of_stored(root, str(path), layer)


def _of_xarray(source: Any, name: str, layer: str | None, profiles_in: str) -> Matrix:
    if hasattr(source, "data_vars"):
        tables = [key for key, v in source.items() if v.ndim == 2 and v.dtype.kind in "iuf"]
        if layer not in tables and len(tables) != 1:
            raise InputError(f"{name} has the matrices [{some(tables)}]. Give one of them.")
        source = source[layer if layer in tables else tables[0]]
    if unlabelled := [dim for dim in source.dims if dim not in source.coords]:
        raise InputError(f"{name} has no labels along {some(unlabelled)}. Add them as coordinates.")
    labels = [texts_of(source[dim].values) for dim in source.dims]
    if profiles_in == "auto":
        by_gene = not has_genes_in_columns(labels[0], labels[1], *map(str, source.dims))
    else:
        by_gene = profiles_in == "columns"
    gene_dim, profile_dim = source.dims if by_gene else source.dims[::-1]
    gene_columns, profile_columns = (
        {str(k): texts_of(v.values) for k, v in source.coords.items() if v.dims == (dim,) != (k,)}
        for dim in (gene_dim, profile_dim)
    )
    return of_array(
        *(name, source.data, labels[by_gene], labels[not by_gene], by_gene),
        gene_columns=gene_columns,
        profile_columns={key: lambda c=cells: code(c) for key, cells in profile_columns.items()},
    )


def _of_bare_array(array: Any, name: str, profiles_in: str) -> Matrix:
    if profiles_in == "auto":
        raise InputError(
            f"{name} has no labels. Wrap it in an xarray.DataArray or an AnnData that has them. "
            "A cohort's genes and samples are numbered from 0 if you set samples_in."
        )
    by_gene = profiles_in == "columns"
    labels = [list(map(str, range(size))) for size in array.shape]
    return of_array(name, array, labels[by_gene], labels[not by_gene], by_gene)
