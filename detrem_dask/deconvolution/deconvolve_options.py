"""Options of `deconvolve`, and the registry of its methods."""

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import BulkInput, TypeOptions
from detrem_dask.deconvolution.least_squares.least_squares_options import DETREM, MUSIC, NNLS, SCDC
from detrem_dask.deconvolution.robust.robust_options import ROBUST
from detrem_dask.deconvolution.svr.svr_options import SVR
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.options import Options, Source, Sources
from detrem_dask.registry import MethodOptions, Registry

DECONVOLUTION_METHODS = Registry(ROBUST, DETREM, MUSIC, NNLS, SCDC, SVR)


class ReferencesInput(Options):
    """Inputs"""

    reference: Sources = Field(
        min_length=1,
        description="Single cells, pseudobulk, a signature, or a reference store. Several "
        "references are each fitted, and weighted by how well they fit.",
    )


class DeconvolutionOptions(Options):
    """Deconvolution"""

    markers: Source = Field(None, description="A list of the genes to use.")
    top_markers: int | None = Field(
        None, ge=2, description="Fit on this many genes a type, chosen by their mean ratio."
    )
    cell_sizes: Source = Field(None, description="A table of each type's RNA per cell.")
    held_out: bool = Field(
        False, description="Also score the method on mixtures from held-out reference subjects."
    )


class DeconvolveCommand(
    BulkInput,
    ReferencesInput,
    MethodOptions,
    DeconvolutionOptions,
    TypeOptions,
    BulkOptions,
    ReferenceOptions,
    ComputeOptions,
):
    methods = DECONVOLUTION_METHODS
