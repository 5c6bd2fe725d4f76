"""The commands that turn users' files into stores, and the inputs that other commands share."""

from pydantic import Field

from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.options import Options, Source, Sources


class BulkInput(Options):
    """Inputs"""

    bulk: Sources = Field(
        min_length=1, description="The cohort: a table, a cohort store, or one file a sample."
    )


class ReferenceInput(Options):
    """Inputs"""

    reference: Source = Field(
        description="Single cells, pseudobulk, a signature, or a reference store."
    )


class IngestCommand(BulkInput, BulkOptions, ComputeOptions):
    pass


class ReferenceCommand(ReferenceInput, ReferenceOptions, ComputeOptions):
    pass
