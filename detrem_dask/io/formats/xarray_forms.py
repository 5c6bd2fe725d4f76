"""xarray's objects as a matrix."""

from functools import partial
from typing import Any

from detrem_dask.errors import InputError, some
from detrem_dask.io.formats.matrix import Matrix, code, of_array
from detrem_dask.io.tables.expression_table import has_genes_in_columns
from detrem_dask.io.tables.table import texts_of


def of_xarray(source: Any, name: str, layer: str | None, profiles_in: str) -> Matrix:
    aliases = {}
    if hasattr(source, "data_vars"):
        tables = [key for key, v in source.items() if v.ndim == 2 and v.dtype.kind in "iuf"]
        layer = layer or ("expression" if "expression" in tables else None)
        if layer not in tables and len(tables) != 1:
            raise InputError(f"{name} has the matrices [{some(tables)}]. Give one of them.")
        source, aliases = source[layer if layer in tables else tables[0]], gene_aliases(source)
    if unlabelled := [dim for dim in source.dims if dim not in source.coords]:
        raise InputError(f"{name} has no labels along {some(unlabelled)}. Add them as coordinates.")
    rows, columns = (texts_of(source[dim].values) for dim in source.dims)
    by_gene = profiles_in == "columns"
    if profiles_in == "auto":
        by_gene = not has_genes_in_columns(rows, columns, *map(str, source.dims))
    gene_columns, profile_columns = (
        {str(k): texts_of(v.values) for k, v in source.coords.items() if v.dims == (dim,) != (k,)}
        for dim in (source.dims if by_gene else source.dims[::-1])
    )
    return of_array(
        name,
        source.variable,
        (columns if by_gene else rows).copy,
        rows if by_gene else columns,
        by_gene,
        gene_columns=gene_columns | aliases,
        profile_columns={key: partial(code, cells) for key, cells in profile_columns.items()},
    )


def gene_aliases(dataset: Any) -> dict[str, list[str]]:
    """The other names of the genes, as our stores hold them."""
    if "gene_alias" not in dataset or set(dataset["gene_alias"].dims) != {"alias", "gene"}:
        return {}
    names = dataset["gene_alias"].transpose("alias", "gene")
    return dict(zip(texts_of(names["alias"].values), map(texts_of, names.values), strict=True))
