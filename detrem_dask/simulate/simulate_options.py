"""Options of the `simulate` commands."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.io.reading_options import BulkOptions, ReferenceOptions
from detrem_dask.limits import LIMITS
from detrem_dask.options import Names, Options, Source, Sources

SYNTHETIC_GENES = 2000
PAPER_GENES = 100


class SyntheticOptions(Options):
    """Genes, types and seed"""

    gene_count: int | None = Field(
        None,
        ge=6,
        le=LIMITS["genes"],
        description=f"The number of genes to simulate. By default {SYNTHETIC_GENES:,}, or all "
        "those of --reference.",
    )
    type_count: int = Field(
        5, ge=2, le=LIMITS["cell types"], description="The number of cell types to simulate."
    )
    seed: int = Field(0, ge=0, description="The random seed. The same seed gives the same data.")


class NucleiOptions(Options):
    """The simulated reference"""

    cell_count: int = Field(
        5000, ge=2, le=100_000_000, description="The number of nuclei to simulate."
    )
    subject_count: int = Field(
        8, ge=1, le=10_000, description="The number of subjects that the nuclei come from."
    )
    reads_per_cell: int = Field(
        2000, ge=10, le=100_000, description="The typical number of counts in a nucleus."
    )


class SimulateReferenceCommand(NucleiOptions, SyntheticOptions, ComputeOptions):
    @model_validator(mode="after")
    def _every_subject_has_every_type(self) -> Self:
        if self.cell_count < (least := self.subject_count * self.type_count):
            raise ValueError(f"--cell-count must be at least {least}: one a subject and type")
        return self


class CohortOptions(Options):
    """The simulated cohort"""

    sample_count: int = Field(
        1000, ge=1, le=LIMITS["samples"], description="The number of samples to simulate."
    )
    reference: Source = Field(
        None,
        description="Take each cell type's mean expression from this reference, instead of "
        "simulating it.",
    )
    bias: Literal["none", "gamma1", "gamma2", "gamma3"] = Field(
        "none",
        description="The platform bias to apply: none, or one of the DeTREM paper's three gamma "
        "distributions.",
    )
    bias_cohort: Sources = Field(
        (), description="Apply the bias between this real cohort and the reference instead."
    )


class SimulateCohortCommand(
    CohortOptions, SyntheticOptions, TypeOptions, BulkOptions, ReferenceOptions, ComputeOptions
):
    @model_validator(mode="after")
    def _one_source_of_means_and_bias(self) -> Self:
        is_given = self.reference is not None
        self.only_for("synthetic types, without --reference", not is_given, "type_count")
        self.only_for("a run with --reference", is_given, "bias_cohort", *TypeOptions.model_fields)
        self.only_for("a run without --bias-cohort", not self.bias_cohort, "bias")
        return self


class MixtureOptions(Options):
    """Proportions"""

    ranges: Names = Field(
        None,
        description="The range of each cell type's proportion, as TYPE=LOW:HIGH. Leave out one "
        "type, which takes the rest.",
    )


class SimulateBulkCommand(MixtureOptions, SimulateCohortCommand):
    @model_validator(mode="after")
    def _keep_the_whole_reference(self) -> Self:
        self.only_for("synthetic genes, without --reference", self.reference is None, "gene_count")
        return self


class DesignOptions(Options):
    """Design"""

    design: Literal["realistic", "ma1", "ar1"] = Field(
        "realistic",
        description=f"What to simulate. `ma1` and `ar1` are the CSNet paper's "
        f"designs, of {PAPER_GENES} "
        "genes.",
    )


class RealisticOptions(Options):
    """The realistic design"""

    modules: int = Field(
        5,
        ge=0,
        le=10_000,
        description="The number of modules in each cell type. 0 gives no true edges.",
    )
    reads: float = Field(
        30e6,
        ge=1,
        le=1e12,
        description="The number of reads in a sample, over the whole transcriptome.",
    )
    depth_spread: float = Field(
        0, ge=0, le=2, description="The standard deviation of log sequencing depth between samples."
    )
    batches: int = Field(
        1,
        ge=1,
        le=1000,
        description="The number of batches. Each multiplies every gene by a factor of its own.",
    )
    batch_spread: float = Field(
        0.3, ge=0, le=2, description="The standard deviation of the log of the batch factors."
    )
    two_groups: bool = Field(False, description="Make every other sample a case.")
    group_shift: float = Field(
        0.3, ge=0, le=0.9, description="The share of the first type that cases lose."
    )
    lost_modules: int = Field(
        1, ge=0, description="The number of the first cell type's modules that cases lack."
    )
    heavy_tails: bool = Field(False, description="Make 5% of the noise three times as wide.")
    outlier_samples: int = Field(
        0, ge=0, description="The number of samples with far more noise in all genes."
    )
    pure_samples: int = Field(
        0, ge=0, description="The number of samples that hold only one cell type."
    )
    hidden_factors: int = Field(
        0,
        ge=0,
        le=100,
        description="The number of unrecorded factors, such as RNA quality, that act on all types.",
    )
    missing_type: float = Field(
        0,
        ge=0,
        le=0.5,
        description="The typical share of RNA from a cell type that the truth and reference lack.",
    )


class SimulateNetworkCommand(DesignOptions, RealisticOptions, SimulateCohortCommand):
    @model_validator(mode="after")
    def _fit_the_design(self) -> Self:
        own = "reference", "type_count", "bias", *RealisticOptions.model_fields
        self.only_for("--design realistic", self.design == "realistic", *own)
        self.only_for("two or more --batches", self.batches > 1, "batch_spread")
        self.only_for("--two-groups", self.two_groups, "group_shift", "lost_modules")
        if max(self.outlier_samples, self.pure_samples) > self.sample_count:
            raise ValueError("--outlier-samples and --pure-samples cannot exceed --sample-count")
        return self
