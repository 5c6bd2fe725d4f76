"""Options that say how users' files are read."""

from typing import Literal

from pydantic import Field, field_validator

from detrem_dask.options import Names, Options, Source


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
    gene_map_keys: Names = Field(
        None, description="The gene map's column of IDs and its column of names, as FROM,TO."
    )
    gene_key: str | None = Field(
        None, description="The column that names the genes, in any input that has it."
    )
    sample_key: str | None = Field(
        None, description="The column that names the samples, in any input that has it."
    )
    keep_columns: Names = Field(
        None, description="Columns that are samples, though they look like statistics."
    )
    sheet: str | None = Field(
        None, description="The sheet of a workbook, or the table of an R file, if it has several."
    )

    @property
    def decimal_mark(self) -> str | None:
        return {"point": ".", "comma": ","}.get(self.decimal)

    @field_validator("gene_map_keys")
    @classmethod
    def _are_two(cls, keys: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if keys is not None and len(keys) != 2:
            raise ValueError("it takes two columns, as FROM,TO")
        return keys


class BulkOptions(TableOptions):
    """Reading the bulk cohort"""

    samples_in: Literal["auto", "columns", "rows"] = Field(
        "auto", description="Whether the bulk table has its samples in columns or in rows."
    )
    bulk_layer: str | None = Field(
        None, description="The cohort's counts in an AnnData or R file: raw, a layer or an assay."
    )
    strand: Literal["unstranded", "forward", "reverse"] = Field(
        "unstranded", description="Which of STAR's three columns of counts to read."
    )


class ReferenceOptions(TableOptions):
    """Reading the reference"""

    cells: Source = Field(None, description="A table of each cell's type and subject.")
    cell_key: str | None = Field(None, description="The column of --cells that names the cells.")
    cell_type_key: str = Field("cell_type", description="The column that holds cell types.")
    subject_key: str = Field(
        "subject", description="The column that holds subjects, or 'none' if there is only one."
    )
    cell_count_key: str | None = Field(
        None, description="The column that counts a pseudobulk row's cells, if not n_cells."
    )
    layer: str | None = Field(
        None,
        description="The reference's counts in an AnnData or R file: raw, a layer or an assay.",
    )
