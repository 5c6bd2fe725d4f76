"""Options of the commands that read a finished folder."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import FolderInput
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import Names, Options, Source


class EdgeQuery(Options):
    """Choosing edges"""

    cell_types: Names = Field(None, description="Keep only the edges of these cell types.")
    genes: Source = Field(None, description="Keep only the edges between genes of this list.")
    neighbours: Names = Field(
        None, description="Keep only the edges that touch one of these genes."
    )
    specific: bool = Field(
        False, description="Keep only the pairs that are an edge in exactly one cell type."
    )
    min_correlation: float = Field(
        0, ge=0, le=1, description="Keep only the edges with at least this absolute correlation."
    )
    top: int | None = Field(
        None, ge=1, description="Keep only this many of the strongest edges, strongest first."
    )


class EdgeFile(Options):
    """Output"""

    out: Source = Field(
        description="The file to write, ending in .tsv, .tsv.gz, .parquet or .graphml."
    )
    overwrite: bool = Field(False, description="Replace the file if it exists.")

    @model_validator(mode="after")
    def _has_a_known_format(self) -> Self:
        if not str(self.out).lower().endswith((".tsv", ".tsv.gz", ".parquet", ".graphml")):
            raise ValueError("--out must end in .tsv, .tsv.gz, .parquet or .graphml")
        return self


class EdgeSelection(FolderInput, EdgeQuery, TableOptions):
    pass


class EdgesCommand(EdgeSelection, EdgeFile):
    pass
