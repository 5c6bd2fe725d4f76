"""Options of `associate`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Names, Options, Source, Sources, like
from detrem_dask.preparation.cohort_options import GeneOptions, SampleOptions


class SheetColumns(Options):
    """The sample sheet"""

    adjust: Names = Field(None, description="The sheet's columns to allow for, as covariates.")
    categorical: Names = like(SampleOptions, "categorical")
    continuous: Names = like(SampleOptions, "continuous")
    intersect_samples: bool = like(SampleOptions, "intersect_samples")


class DepthOptions(Options):
    """Normalising"""

    normalize: Literal["auto", "median", "cpm", "none"] = like(GeneOptions, "normalize")


class TraitInput(Options):
    """Inputs"""

    folder: Source = Field(
        description="The output folder of `deconvolve`, `network` or `run`, or a table of "
        "proportions. In Python, it may be a Dataset."
    )
    samples: Source = Field(description="A sample sheet, or an AnnData whose .obs is one.")
    trait: Names = Field(
        description="The sheet's columns to test, each on its own: measures, or names of groups."
    )
    baseline: Names = Field(
        None,
        description="The group with which a trait's other groups are compared. By default it is "
        "one with a name such as control, or else the first in sorted order.",
    )
    donor_key: str | None = like(SampleOptions, "donor_key")
    bulk: Sources = Field((), description="The cohort. With it, genes are tested in each type.")
    genes: Source = Field(None, description="A list of the genes to test. By default, all.")


class AssociateCommand(TraitInput, SheetColumns, DepthOptions, BulkOptions, ComputeOptions):
    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        if not self.trait:
            raise ValueError("--trait is required: name a column of the sample sheet")
        if self.samples is None:
            raise ValueError("--samples is required: its column --trait is tested")
        if self.genes is not None and not self.bulk:
            raise ValueError("--genes needs the cohort. Give it as --bulk")
        return self
