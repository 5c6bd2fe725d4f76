"""Options of `matrix`."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import FolderInput
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import Names, Options, Source

MOST_GENES = 2000


class MatrixOptions(Options):
    """Matrices"""

    genes: Source = Field(description=f"A list of at most {MOST_GENES:,} genes.")
    cell_types: Names = Field(None, description="Take only these cell types' matrices.")
    semidefinite: bool = Field(
        False, description="Give the nearest positive semi-definite correlation matrices."
    )
    out: Source = Field(description="The file to write, ending in .tsv.")
    overwrite: bool = Field(False, description="Replace the file if it exists.")

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if self.out is not None and not str(self.out).lower().endswith(".tsv"):
            raise ValueError("--out must end in .tsv")
        return self


class MatrixCommand(FolderInput, MatrixOptions, TableOptions):
    pass
