"""The commands that turn users' files into stores, and the inputs that other commands share."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.options import Names, Options, Source, Sources


class BulkInput(Options):
    """Inputs"""

    bulk: Sources = Field(
        min_length=1, description="The cohort: a table, a cohort store, or one file a sample."
    )


class ReferenceInput(Options):
    """Inputs"""

    reference: Source = Field(
        description="The reference: single cells, pseudobulk profiles, a signature matrix, or a "
        "reference store."
    )


class FolderInput(Options):
    """Inputs"""

    folder: Source = Field(
        description="A command's output folder, or one store in it. In Python, also a Dataset."
    )


class TypeOptions(Options):
    """Choosing cell types"""

    cell_types: Names = Field(None, description="Use only these types, named after merging.")
    merge_types: Names = Field(
        None, description="Types to join, as NEW=OLD|OLD, with commas between groups."
    )


class IngestCommand(BulkInput, BulkOptions, ComputeOptions):
    pass


class ReferenceCommand(ReferenceInput, ReferenceOptions, ComputeOptions):
    pass
