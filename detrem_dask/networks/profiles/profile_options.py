"""Options of `profile-network`."""

from typing import Literal

from pydantic import Field

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.data.input_options import TypeOptions
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.networks.csnet.csnet_options import ThresholdOptions
from detrem_dask.networks.network_options import TileOptions
from detrem_dask.options import Options, Source, like
from detrem_dask.preparation.cohort_options import GeneOptions


class ProfileInput(Options):
    """Inputs"""

    profiles: Source = Field(
        description="Single cells, pseudobulk, a reference store, or the folder of `expression`."
    )


class ProfileNetworkOptions(Options):
    """Network"""

    genes: Source = like(GeneOptions, "genes")
    min_cells: int = Field(
        1,
        ge=1,
        description="Use a subject's profile of a cell type only if it has at least this many "
        "cells.",
    )
    threshold: float | None = like(ThresholdOptions, "threshold")
    splits: int = like(ThresholdOptions, "splits")
    seed: int = like(ThresholdOptions, "seed")
    precision: Literal["float32", "float64"] = like(TileOptions, "precision")
    tile_size: int | None = like(TileOptions, "tile_size")


class ProfileNetworkCommand(
    ProfileInput, ProfileNetworkOptions, TypeOptions, ReferenceOptions, ComputeOptions
):
    pass
