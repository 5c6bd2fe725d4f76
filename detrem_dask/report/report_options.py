"""Options of `report`."""

from typing import Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import FolderInput
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import Options, Source
from detrem_dask.plotting.plot_options import Annotations


class ReportFile(Options):
    """Output"""

    out: Source = Field(
        None, description="The HTML file to write. By default, it is report.html in the folder."
    )
    overwrite: bool = Field(False, description="Replace the file even if it is not a report.")


class ReportCommand(FolderInput, Annotations, ReportFile, TableOptions):
    @model_validator(mode="after")
    def _a_sheet_is_for_groups(self) -> Self:
        if self.samples is not None and self.group is None:
            raise ValueError("--samples needs --group, the column that puts samples in groups")
        return self
