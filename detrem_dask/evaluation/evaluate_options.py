"""Options of `evaluate`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Names, Options, Source, Sources


class ScoredInputs(Options):
    """Inputs"""

    estimate: Source = Field(
        description="The estimate to score: a result's folder or store, or any tool's table."
    )
    truth: Source = Field(
        None, description="The truth: a simulation's folder, another result, or a table."
    )
    tables: Literal["proportions", "edges", "matrix"] = Field(
        "proportions", description="What the estimate and the truth hold, if they are tables."
    )
    cell_types: Names = Field(None, description="Score only these types, named after merging.")


class ProportionScoring(Options):
    """Scoring proportions"""

    merge_types: Names = Field(
        None, description="Types to sum, as NEW=OLD|OLD, with commas between groups."
    )
    stains: Source = Field(
        None,
        description="Score against stains or other measurements, by sample and cell type, instead"
        " of a truth.",
    )
    marker_genes: Names = Field(
        None,
        description="Score against marker genes' expression in --bulk, given as TYPE=GENE, "
        "instead of a truth.",
    )
    bulk: Sources = Field((), description="The cohort that holds the marker genes.")


class NetworkScoring(Options):
    """Scoring networks"""

    genes: Source = Field(None, description="A list of the genes whose pairs to score.")
    group: Literal["control", "case"] = Field(
        "control", description="The simulated group whose networks are the truth."
    )
    roc: bool = Field(False, description="Give the ROC curve over λ instead of the scores.")


class EvaluateCommand(ScoredInputs, ProportionScoring, NetworkScoring, BulkOptions, ComputeOptions):
    @model_validator(mode="after")
    def _one_truth(self) -> Self:
        if (self.truth is not None) + (self.stains is not None) + bool(self.marker_genes) != 1:
            raise ValueError("Give one of --truth, --stains and --marker-genes")
        if bool(self.marker_genes) != bool(self.bulk):
            raise ValueError("--marker-genes and --bulk go together")
        self.only_for("a run with --truth", self.truth is not None, "tables")
        return self
