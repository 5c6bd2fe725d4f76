"""Options of `profile-network`."""

from copy import copy
from typing import Any, Literal

from pydantic import Field

from detrem_dask.deconvolution.deconvolve_options import TypeOptions
from detrem_dask.engine.compute_options import ComputeOptions
from detrem_dask.io.reading_options import ReferenceOptions
from detrem_dask.networks.network_options import CSNetOptions, GeneOptions, TileOptions
from detrem_dask.options import Options, Source


def _like(group: type[Options], name: str) -> Any:
    """An option as another group declares it."""
    return copy(group.model_fields[name])


class ProfileInput(Options):
    """Inputs"""

    profiles: Source = Field(
        description="Single cells, pseudobulk, a reference store, or the folder of `expression`."
    )


class ProfileNetworkOptions(Options):
    """Network"""

    genes: Source = _like(GeneOptions, "genes")
    min_cells: int = Field(1, ge=1, description="The fewest cells that make a subject's profile.")
    threshold: float | None = _like(CSNetOptions, "threshold")
    splits: int = _like(CSNetOptions, "splits")
    seed: int = _like(CSNetOptions, "seed")
    precision: Literal["float32", "float64"] = _like(TileOptions, "precision")
    tile_size: int | None = _like(TileOptions, "tile_size")


class ProfileNetworkCommand(
    ProfileInput, ProfileNetworkOptions, TypeOptions, ReferenceOptions, ComputeOptions
):
    pass
