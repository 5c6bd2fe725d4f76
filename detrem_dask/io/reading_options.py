"""Options that say how users' files are read."""

from typing import Literal

from pydantic import Field

from detrem_dask.options import Options, Source


class TableOptions(Options):
    """Reading any input"""

    decimal: Literal["auto", "point", "comma"] = Field(
        "auto", description="The decimal mark, for tables whose numbers read two ways."
    )
    assume_linear: bool = Field(
        False,
        description="Accept expression values that look log-scaled or negative: they are linear.",
    )
    gene_map: Source = Field(None, description="A table from the files' IDs to gene names.")
    sheet: str | None = Field(None, description="The sheet to read, in workbooks with several.")


class BulkOptions(TableOptions):
    """Reading the bulk cohort"""

    samples_in: Literal["auto", "columns", "rows"] = Field(
        "auto", description="Where a bulk table has its samples."
    )
    bulk_layer: str | None = Field(
        None, description="Where an AnnData cohort has its values, if not in X: raw or a layer."
    )
    strand: Literal["unstranded", "forward", "reverse"] = Field(
        "unstranded", description="Which of STAR's three columns of counts to read."
    )


class ReferenceOptions(TableOptions):
    """Reading the reference"""

    cells: Source = Field(None, description="A table of each cell's type and subject.")
    cell_type_key: str = Field("cell_type", description="The column that holds cell types.")
    subject_key: str = Field(
        "subject", description="The column that holds subjects, or 'none' if there is only one."
    )
    cell_count_key: str | None = Field(
        None, description="The column that counts a pseudobulk row's cells, if not n_cells."
    )
    layer: str | None = Field(
        None, description="Where an AnnData reference has its counts, if not in X: raw or a layer."
    )
