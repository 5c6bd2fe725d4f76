"""Figures of a network."""

from collections.abc import Sequence

from detrem_dask.data.network import Network
from detrem_dask.errors import InputError
from detrem_dask.plotting.style import INK, Figure, colours, panels, styled


@styled
def search_curves(network: Network, types: Sequence[int]) -> Figure:
    """Each type's error over the candidates for λ, with the chosen one marked."""
    store = network.store
    if "search_error" not in store:
        raise InputError(
            f"{store.location} has no λ search. Only --method csnet makes one, without --threshold."
        )
    candidates, errors, chosen = map(store.read, ("candidate", "search_error", "threshold"))
    figure, axes = panels([network.cell_types[k] for k in types])
    palette = colours(len(network.cell_types))
    for panel, k in zip(axes, types, strict=True):
        panel.plot(candidates, errors[k], color=palette[k])
        panel.axvline(chosen[k], color=INK, linewidth=0.7, linestyle="--")
        panel.set_xlabel(f"λ (chosen: {chosen[k]:.2f})")
    figure.supylabel("Validation error")
    return figure
