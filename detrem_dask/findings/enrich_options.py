"""Options of `enrich`."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import FolderInput
from detrem_dask.io.reading_options import TableOptions
from detrem_dask.options import Options, Source


class GeneSetInput(Options):
    """Inputs"""

    gene_sets: Source = Field(
        description="A .gmt file, or one list of genes. In Python, also a dict of lists."
    )


class RandomSets(Options):
    """Random gene sets"""

    seed: int = Field(0, ge=0, lt=2**32, description="The seed for the random gene sets.")


class EnrichCommand(FolderInput, GeneSetInput, RandomSets, TableOptions, ComputeOptions):
    pass
