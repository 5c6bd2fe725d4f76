"""A drawing of one module's network."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import TISSUE_WIDE
from detrem_dask.findings.listed_modules import ListedModules
from detrem_dask.networks.query.submatrix import submatrix
from detrem_dask.plotting.finding_plots import home_colours
from detrem_dask.plotting.style import INK, Figure, short, styled

# Hubs lie on an inner ring, and other genes on an outer one, so that no labels collide.
_INNER, _GENES = 7, 30
_EDGES, _EDGES_EACH = 110, 2  # The strongest of all, and of each gene
_POSITIVE, _NEGATIVE = "#b2182b", "#2166ac"


@styled
def draw_module(modules: ListedModules, module: int) -> Figure:
    network, home = modules.network, modules.cell_types[module]
    genes, loadings = modules.genes[module][:_GENES], modules.loadings[module][:_GENES]
    if home == TISSUE_WIDE:  # It makes no edges in any type.
        matrix, lines = np.outer(loadings, loadings), "correlations that its loadings imply"
    else:
        matrix, lines = submatrix(network, genes, [network.cell_types.index(home)])[0], "edges"
    np.fill_diagonal(matrix, 0)
    inner = _INNER if len(genes) >= 2 * _INNER else 0
    places = np.vstack([_ring(inner, 0.45), _ring(len(genes) - inner, 1)])
    a, b = _strongest(np.abs(matrix))
    strength, colour = np.abs(matrix[a, b]), home_colours(network.store).get(home, INK)

    figure = Figure((5.8, 5.8), layout="constrained")
    axes = figure.add_subplot(xlim=(-1.45, 1.45), ylim=(-1.25, 1.25), aspect=1)
    axes.set_axis_off()
    tints = [_POSITIVE if r > 0 else _NEGATIVE for r in matrix[a, b]]
    segments = list(np.stack([places[a], places[b]], axis=1))
    axes.add_collection(
        LineCollection(segments, colors=tints, linewidths=1.8 * strength**2 + 0.2, alpha=0.3)
    )
    sizes = np.where(np.arange(len(genes)) < inner, 260, 110)
    faces = [colour if loading > 0 else "white" for loading in loadings]
    axes.scatter(places[:, 0], places[:, 1], sizes, faces, edgecolors=INK, linewidths=0.6, zorder=2)
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for rank, (name, (x, y)) in enumerate(
        zip(gene_names(network.genes.take(genes)), places, strict=True)
    ):
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        at = (x, y + 0.11) if rank < inner else (1.07 * x, 1.1 * y)
        font = {"weight": "bold", "ha": "center"} if rank < inner else {"ha": side}
        axes.text(*at, short(name), font, va="center", size=8, style="italic", path_effects=halo)
    size = len(modules.genes[module])
    which = f"the {len(genes)} leading genes of {size:,}" if size > len(genes) else f"{size} genes"
    axes.set_title(f"{short(modules.names[module])}: {which}")
    keys = {
        "Positive": ((matrix[a, b] > 0).any(), Line2D([], [], color=_POSITIVE, alpha=0.5)),
        "Negative": ((matrix[a, b] < 0).any(), Line2D([], [], color=_NEGATIVE, alpha=0.5)),
        "Moves against the module": (
            (loadings < 0).any(),
            Line2D([], [], ls="", marker="o", color=INK, mfc="white"),
        ),
    }
    used = {label: key for label, (is_used, key) in keys.items() if is_used}
    title = f"Lines are the strongest {lines}"
    figure.legend(
        used.values(),
        used,
        loc="outside lower center",
        ncols=3,
        title=title,
        fontsize=8,
        title_fontsize=8,
    )
    return figure


def _ring(count: int, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return radius * np.column_stack([np.sin(angles), np.cos(angles)])


def _strongest(strength: np.ndarray) -> tuple[np.ndarray, ...]:
    is_drawn = strength >= np.sort(strength, axis=None)[-min(2 * _EDGES, strength.size)]
    np.put_along_axis(is_drawn, np.argsort(strength)[:, -_EDGES_EACH:], True, axis=1)
    return np.nonzero(np.triu((is_drawn | is_drawn.T) & (strength > 0)))
