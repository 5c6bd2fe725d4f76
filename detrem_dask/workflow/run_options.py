"""Options of the command that runs the whole pipeline."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import BulkInput
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Options, Source, Sources

# A config states these once, for all its stages.
SHARED_GROUPS = (BulkInput, BulkOptions, ComputeOptions)


class ConfigInput(Options):
    """Inputs"""

    config: Source = Field(description="A TOML file. Its paths are relative to it.")
    bulk: Sources = Field((), description="A cohort to use instead of the file's.")
    reference: Sources = Field((), description="References to use instead of the file's.")


class RunOutput(Options):
    """Output"""

    report: bool = Field(True, description="Write report.html once the results are in place.")


class RunCommand(ConfigInput, RunOutput, ComputeOptions):
    pass
