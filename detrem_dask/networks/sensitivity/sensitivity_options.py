"""Options of `sensitivity`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from detrem_dask.networks.network_options import NetworkCommand
from detrem_dask.options import IS_A_LIST, Options


def _as_levels(value: Any) -> Any:
    if isinstance(value, str):
        return [] if value.strip() == "none" else value.split(",")
    return [value] if isinstance(value, int | float) else value or []


_Levels = Annotated[
    tuple[Annotated[float, Field(ge=1e-6, le=1e12)], ...], BeforeValidator(_as_levels), IS_A_LIST
]


class PerturbationOptions(Options):
    """Perturbing the proportions"""

    gaussian: _Levels = Field(
        "0.05",
        validate_default=True,
        description="Standard deviations of added noise, with commas between them, or `none`.",
    )
    dirichlet: _Levels = Field(
        "100",
        validate_default=True,
        description="Concentrations of Dirichlet draws (less is noisier), or `none`.",
    )
    permuted: bool = Field(True, description="Shuffle the proportions among samples, as a control.")
    replicates: int = Field(
        10,
        ge=1,
        le=1000,
        description="The number of networks to fit for each kind of perturbation.",
    )
    seed: int = Field(0, ge=0, description="The seed of the perturbations, and of any splits.")


class SensitivityCommand(PerturbationOptions, NetworkCommand):
    @model_validator(mode="after")
    def _has_something_to_perturb(self) -> Self:
        if not self.needs_proportions:
            raise ValueError(
                f"--method {self.method} uses no proportions, so none can be perturbed"
            )
        if not (self.gaussian or self.dirichlet or self.permuted):
            raise ValueError("Give at least one of --gaussian, --dirichlet and --permuted")
        return self
