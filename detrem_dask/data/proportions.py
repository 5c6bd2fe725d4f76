"""The one loader of proportions: from a result, a simulation's truth, or any tool's table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detrem_dask.data.results import find_results, is_xarray
from detrem_dask.engine.storage import Arrays, fetched
from detrem_dask.errors import InputError, some
from detrem_dask.io.proportion_tables import ProportionTable, read_proportions
from detrem_dask.io.reading_options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

# What proportions are a share of. A user's table does not say.
Share = Literal["cell", "rna", "given"]
_KNOWN: tuple[Share, ...] = ("cell", "rna")


def load_proportions(
    source: Any,
    options: TableOptions,
    samples: Sequence[str] | None = None,
    *,
    check_sums: bool = False,
) -> dict[Share, ProportionTable]:
    """`samples` are another input's, which show on which side a table has its own."""
    if results := find_results(source):
        store = results.get("deconvolution") or results.get("truth")
        if store is None:
            raise InputError(f"{results.name} holds no proportions, and no finished deconvolution.")
        return stored_proportions(store)
    with fetched(source) as local:
        table = read_proportions(local, options, list(samples or ()) or None, check_sums)
    name = f"{source.name}s.tsv" if is_xarray(source) else source if isinstance(source, str) else ""
    named = (share for share in _KNOWN if name.endswith(f"{share}_fractions.tsv"))
    return {next(named, "given"): table}


def stored_proportions(store: Arrays) -> dict[Share, ProportionTable]:
    labels = store.labels("sample"), store.labels("cell_type")
    shares = (share for share in _KNOWN if f"{share}_fraction" in store)
    return {share: ProportionTable(*labels, store.read(f"{share}_fraction")) for share in shares}


def load_cell_sizes(source: Any, options: TableOptions, types: list[str]) -> np.ndarray:
    """Each type's RNA per cell, from the table of --cell-sizes."""
    from detrem_dask.io.sheets import read_cell_sizes

    with fetched(source) as local:
        sizes = read_cell_sizes(local, options, types)
    if missing := [name for name in types if name not in sizes]:
        raise InputError(f"--cell-sizes has no size for {some(missing)}. It has {some(sizes)}.")
    return np.array([sizes[name] for name in types])


def rna_of_cells(
    found: dict[Share, ProportionTable], cell_sizes: Any, options: TableOptions
) -> ProportionTable:
    """Counted cells as shares of RNA."""
    if (cells := found.get("cell") or found.get("given")) is None:
        raise InputError("--proportions already holds shares of RNA. Leave --cell-sizes out.")
    rna = cells.values * load_cell_sizes(cell_sizes, options, cells.cell_types)
    return replace(cells, values=rna / rna.sum(axis=1, keepdims=True))


def as_frame(proportions: ProportionTable) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(proportions.values, proportions.samples, proportions.cell_types)
