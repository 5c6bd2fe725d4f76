"""Options of every command that fits a cohort on its proportions."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import BulkInput
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Names, Options, Source


class SampleOptions(Options):
    """Inputs"""

    proportions: Source = Field(
        None, description="A table of RNA fractions, or the folder that `deconvolve` wrote."
    )
    cell_sizes: Source = Field(
        None, description="A table of each type's RNA per cell, if --proportions counts cells."
    )
    samples: Source = Field(
        None, description="A sample sheet. By default, the .obs of an AnnData cohort."
    )
    donor_key: str | None = Field(
        None,
        description="The sample sheet's column that names each sample's donor, if donors have "
        "several samples.",
    )
    adjust: Names = Field(
        None,
        description="The covariates to adjust for, as columns of the sample sheet, such as "
        "batch,age.",
    )
    categorical: Names = Field(
        None,
        description="Treat these numeric columns of the sample sheet as categories, such as batch"
        " numbers.",
    )
    continuous: Names = Field(
        None,
        description="Treat these numeric columns of the sample sheet as continuous, such as ages.",
    )
    intersect_samples: bool = Field(
        False, description="Use the samples that all inputs have, instead of refusing."
    )


class GeneOptions(Options):
    """Normalising and choosing genes"""

    normalize: Literal["auto", "median", "cpm", "none"] = Field(
        "auto",
        description="How to normalise for sequencing depth. `auto` uses the median of ratios if "
        "the cohort has at least 2,000 genes.",
    )
    genes: Source = Field(None, description="A list of the genes to use.")
    min_expression: float | None = Field(
        None, ge=0, description="Keep genes above this normalised value in --min-samples samples."
    )
    min_samples: int | None = Field(
        None,
        ge=1,
        description="The number of samples in which a gene must pass --min-expression. By "
        "default, half of them.",
    )
    top_genes: int | None = Field(None, ge=2, description="Keep the N most variable genes.")


class CohortCommand(BulkInput, SampleOptions, GeneOptions, BulkOptions, ComputeOptions):
    """What every command that fits a cohort on its proportions takes."""

    @model_validator(mode="after")
    def _columns_need_a_sheet(self) -> Self:
        self.only_for("a run with --samples", self.sheet_source is not None, "donor_key", "adjust")
        self.only_for("a run with --adjust", bool(self.model_columns), "categorical", "continuous")
        self.only_for("a run with --proportions", self.proportions is not None, "cell_sizes")
        return self

    @property
    def sheet_source(self) -> Any:
        """An AnnData cohort, or one in an R file, is its own sample sheet."""
        if self.samples is not None or len(self.bulk) > 1 or not (self.adjust or self.text_columns):
            return self.samples
        (bulk,) = self.bulk
        if isinstance(bulk, str):
            is_annotated = bulk.lower().endswith((".h5ad", ".rds", ".rda", ".rdata"))
            return bulk if is_annotated or Path(bulk, "obs").is_dir() else None
        return bulk if hasattr(bulk, "obs_names") else None

    @property
    def needs_proportions(self) -> bool:
        return True

    @property
    def sheet_settings(self) -> dict[str, Any]:
        """What a result records of the sheet's use."""
        return {"adjust": self.adjust, "donor_key": self.donor_key}

    @property
    def model_columns(self) -> tuple[str, ...]:
        """The sample sheet's columns that enter a model, as measures or as categories."""
        return self.adjust or ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The sample sheet's columns that hold labels, even if they look like numbers."""
        return () if self.donor_key is None else (self.donor_key,)
