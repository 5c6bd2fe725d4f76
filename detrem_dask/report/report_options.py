"""Options of `report`."""

from pydantic import Field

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
    pass
