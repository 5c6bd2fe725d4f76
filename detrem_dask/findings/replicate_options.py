"""Options of `replicate`."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import FolderInput
from detrem_dask.findings.associate_options import DepthOptions, SheetColumns
from detrem_dask.findings.enrich_options import RandomSets
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Options, Source, Sources


class OtherCohort(Options):
    """Inputs"""

    bulk: Sources = Field(min_length=1, description="The cohort in which to score the modules.")
    proportions: Source = Field(
        description="That cohort's RNA fractions: a table, or the folder that `deconvolve` wrote."
    )
    samples: Source = Field(None, description="That cohort's sample sheet, for --adjust.")


class ReplicateCommand(
    FolderInput, OtherCohort, SheetColumns, DepthOptions, RandomSets, BulkOptions, ComputeOptions
):
    pass
