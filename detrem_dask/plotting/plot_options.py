"""Options of `plot`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detrem_dask.data.input_options import FolderInput
from detrem_dask.io.reading_options import BulkOptions
from detrem_dask.options import Names, Options, Source, Sources

Kind = Literal[
    "auto",
    "composition",
    "groups",
    "truth",
    "fit",
    "bias",
    "search",
    "heatmap",
    "trait",
    "associations",
    "enrichment",
    "preservation",
    "module",
]


class Annotations(Options):
    """Inputs"""

    samples: Source = Field(None, description="A sample sheet: a table with a row for each sample.")
    group: str | None = Field(None, description="The sheet's column that puts samples in groups.")
    truth: Source = Field(None, description="Known proportions: a table, or a simulation's folder.")
    genes: Source = Field(None, description="A list of the genes to draw heat maps of.")
    fractions: Literal["auto", "cell", "rna"] = Field(
        "auto",
        description="Show proportions of cells or of RNA. `auto` shows cells, or the kind that "
        "--truth holds.",
    )

    @model_validator(mode="after")
    def _groups_need_a_sheet(self) -> Self:
        self.only_for("a command with --samples", self.samples is not None, "group")
        return self


class FigureOptions(Options):
    """The figure"""

    kind: Kind = Field(
        "auto",
        description="The figure. `auto` chooses it from --genes, --truth, --group, --trait or "
        "--module, in that order.",
    )
    trait: str | None = Field(
        None,
        description="A trait that `associate` tested. The proportions are drawn against it, or "
        "with --module the modules' scores.",
    )
    module: Names = Field(
        None,
        description="A module's number, or a name such as 'microglia 3'. With --trait, several.",
    )
    cell_types: Names = Field(None, description="Draw only these types.")
    out: Source = Field(
        None,
        description="The file to write, ending in .png, .pdf or .svg. By default, it is KIND.png "
        "in the folder.",
    )
    overwrite: bool = Field(False, description="Replace the file if it holds something else.")

    @model_validator(mode="after")
    def _has_a_known_format(self) -> Self:
        if self.out is not None and not str(self.out).lower().endswith((".png", ".pdf", ".svg")):
            raise ValueError("--out must end in .png, .pdf or .svg")
        return self


class HeatMapOptions(Options):
    """Heat maps"""

    refit: bool = Field(
        False,
        description="Estimate a new network for these genes, so that the stored one need not have"
        " them.",
    )
    dense: bool = Field(False, description="Draw every pair's estimate, edge or not (d-CSNet).")
    bulk: Sources = Field((), description="The cohort, if detrem-work/ no longer holds it.")
    proportions: Source = Field(None, description="Proportions to use instead of the network's.")


class PlotCommand(FolderInput, Annotations, FigureOptions, HeatMapOptions, BulkOptions):
    @property
    def figure(self) -> str:
        given = {"heatmap": self.genes, "truth": self.truth, "groups": self.group}
        given |= {"trait": self.trait, "module": self.module}
        implied = (kind for kind, value in given.items() if value is not None)
        return next(implied, "composition") if self.kind == "auto" else self.kind

    @model_validator(mode="after")
    def _fit_the_figure(self) -> Self:
        kind = self.figure
        self.only_for("--kind heatmap", kind == "heatmap", "refit", "dense", "bulk")
        for name, own in (("genes", "heatmap"), ("proportions", "heatmap"), ("truth", "truth")):
            if kind != own and getattr(self, name) is not None:
                raise ValueError(f"--{name} applies only to --kind {own}")
        is_grouped = kind in ("composition", "groups", "heatmap")
        self.only_for("--kind composition, groups and heatmap", is_grouped, "group")
        self.only_for(
            "plots of cell types", kind not in ("fit", "bias") and not self.module, "cell_types"
        )
        self.only_for("--kind trait", kind == "trait", "trait")
        self.only_for("--kind trait and module", kind in ("trait", "module"), "module")
        if kind == "module" and len(self.module or ()) > 1:
            raise ValueError("--module names several modules, and a drawing shows one")
        needed = {"heatmap": "genes", "groups": "group"}.get(kind, kind)
        if (
            needed in ("genes", "group", "truth", "trait", "module")
            and getattr(self, needed) is None
        ):
            raise ValueError(f"--kind {kind} needs --{needed}")
        return self
