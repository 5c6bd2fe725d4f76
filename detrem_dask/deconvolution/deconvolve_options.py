"""Options of `deconvolve`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import BulkInput, ReferenceInput
from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.options import Names, Options, Source


class TypeOptions(Options):
    """Choosing cell types"""

    cell_types: Names = Field(None, description="Use only these types, named after merging.")
    merge_types: Names = Field(
        None, description="Types to join, as NEW=OLD|OLD, with commas between groups."
    )


class DeconvolutionOptions(Options):
    """Deconvolution"""

    method: Literal["detrem", "music", "nnls", "scdc", "svr", "robust"] = Field(
        "detrem", description="The estimator."
    )
    variant: Literal["plain", "c", "n", "cn"] = Field(
        "plain", description="MuSiC's centred (c) and normalised (n) variants."
    )
    markers: Source = Field(None, description="A list of the genes to use.")
    top_markers: int | None = Field(
        None, ge=2, description="Fit on this many genes a type, chosen by their mean ratio."
    )
    cell_sizes: Source = Field(None, description="A table of each type's RNA per cell.")
    penalty: Source = Field(
        None, description="An earlier result, whose genes and penalty fit these samples too."
    )
    bias: Source = Field(
        None, description="An earlier robust result, whose learned bias fits these samples too."
    )
    held_out: bool = Field(
        False, description="Also score the method on mixtures from held-out reference subjects."
    )
    gene_weights: bool = Field(False, description="Also store each sample's final gene weights.")

    @model_validator(mode="after")
    def _fit_the_method(self) -> Self:
        self.only_for("--method detrem", self.method == "detrem", "penalty")
        self.only_for("--method robust", self.method == "robust", "bias")
        self.only_for("a bias that is learned, not reused", self.bias is None, "top_markers")
        has_variants = self.method in ("detrem", "music", "nnls")
        self.only_for("--method detrem, music or nnls", has_variants, "variant")
        has_weights = has_variants or self.method == "scdc"
        self.only_for("--method detrem, music, nnls or scdc", has_weights, "gene_weights")
        return self


class DeconvolveCommand(
    BulkInput,
    ReferenceInput,
    DeconvolutionOptions,
    TypeOptions,
    BulkOptions,
    ReferenceOptions,
    ComputeOptions,
):
    pass
