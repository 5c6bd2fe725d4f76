"""A gene set's heat maps, for bulk and each type side by side.

Panels are placed by hand, in inches: a layout engine takes seconds over this many labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Patch
from matplotlib.transforms import ScaledTranslation

from detrem_dask.plotting.gene_set_matrices import Matrices
from detrem_dask.plotting.style import GREY, Figure, diverging, short, styled

_MOST_NAMED_GENES = 100
_NAME_HEIGHT, _LETTER_WIDTH, _GAP, _HEAD, _FOOT, _SCALE_WIDTH = 0.095, 0.062, 0.16, 0.3, 0.8, 1.9
_LEAST_WIDTH = 7.4  # Of the colour scale and the whole key beside it
_FRAME, _EXPRESSED = "#888888", "#009e73"
_ON_GROUPS = (
    "A group with fewer samples shows fewer edges. Rows that look different need not be: "
    "“detrem-dask compare” tests that."
)


@dataclass(frozen=True)
class _Panel:
    title: str
    matrix: np.ndarray
    expressed: np.ndarray


@styled
def heat_maps(
    rows: Mapping[str, Matrices],
    genes: Sequence[str],
    value: str,
    *,
    wrap: int | None = None,
    is_dense: bool = False,
) -> Figure:
    """A row of panels for each set of samples, by its title. The first row orders the genes.

    With `wrap`, a row is folded after that many panels.
    """
    order = next(iter(rows.values())).order()
    names = [short(genes[place]) for place in order] if len(genes) <= _MOST_NAMED_GENES else []
    lines = []
    for title, matrices in rows.items():
        own = _panels(matrices, order)
        step = wrap or len(own)
        lines += [(title, own[start : start + step]) for start in range(0, len(own), step)]
    drawn = [panel for _, line in lines for panel in line]
    largest = max(np.abs(np.nan_to_num(panel.matrix)).max() for panel in drawn)
    limit = 1.0 if value == "correlation" else max(largest, 0.1)
    scale = ScalarMappable(Normalize(-limit, limit), diverging())

    side = max(1.9, _NAME_HEIGHT * len(names)) if names else 3.0
    left = _LETTER_WIDTH * max(map(len, names), default=0) + (0.65 if any(rows) else 0.2)
    width = left + max(max(len(line) for _, line in lines) * (side + _GAP), _LEAST_WIDTH)
    height = len(lines) * (side + _HEAD) + _FOOT
    figure = Figure((width, height))

    def box(x: float, y: float, across: float, up: float) -> tuple[float, float, float, float]:
        return x / width, y / height, across / width, up / height

    for row, (title, line) in enumerate(lines):
        bottom = height - (row + 1) * (side + _HEAD)
        middle = 0.25 / width, (bottom + side / 2) / height
        figure.text(*middle, title, rotation=90, ha="center", va="center", ma="center")
        for place, panel in enumerate(line):
            axes = figure.add_axes(box(left + place * (side + _GAP), bottom, side, side))
            _draw(axes, panel, scale, names if place == 0 else [])
    bar = figure.add_axes(box(left, 0.5, _SCALE_WIDTH, 0.1))
    figure.colorbar(scale, bar, location="bottom").set_label(value.capitalize(), labelpad=1)
    beside = (left + _SCALE_WIDTH + 0.25) / width
    if key := _key(drawn, is_dense):
        corner = beside, 0.55 / height
        figure.legend(handles=key, loc="center left", bbox_to_anchor=corner, ncols=3, fontsize=8)
    if len(rows) > 1 and not is_dense:
        figure.text(beside + 0.1 / width, 0.38 / height, _ON_GROUPS, size=8, va="top", wrap=True)
    return figure


def _panels(matrices: Matrices, order: np.ndarray) -> list[_Panel]:
    both = np.ix_(order, order)
    panels = [
        _Panel(name, matrix[both], matrices.expressed[name][order])
        for name, matrix in matrices.by_type.items()
    ]
    if matrices.bulk is not None:
        panels.insert(0, _Panel("Bulk", matrices.bulk[both], np.zeros(len(order), bool)))
    return panels


def _draw(axes: Axes, panel: _Panel, scale: ScalarMappable, names: list[str]) -> None:
    is_small = len(panel.matrix) <= _MOST_NAMED_GENES
    image = axes.imshow(panel.matrix, scale.cmap, interpolation="nearest" if is_small else None)
    image.set_norm(scale.norm)
    axes.set_title(short(panel.title), y=1, pad=4)
    axes.set(xticks=[], autoscale_on=False)
    axes.set_yticks(range(len(names)), names, fontsize=6.5)
    axes.tick_params(length=0, pad=6)
    axes.spines[:].set(visible=True, color=_FRAME, linewidth=0.6)
    rows = np.flatnonzero(panel.expressed)
    outside = axes.transData + ScaledTranslation(-0.04, 0, axes.figure.dpi_scale_trans)
    edge = np.full(len(rows), -0.5)
    axes.vlines(edge, rows - 0.5, rows + 0.5, _EXPRESSED, lw=3, transform=outside, clip_on=False)


def _key(panels: list[_Panel], is_dense: bool) -> list[Patch]:
    entries = {
        "No edge": ("white", _FRAME, not is_dense),
        "Not estimable": (GREY, GREY, any(np.isnan(panel.matrix).any() for panel in panels)),
        "Expressed in the type’s reference": (
            _EXPRESSED,
            _EXPRESSED,
            any(panel.expressed.any() for panel in panels),
        ),
    }
    return [
        Patch(facecolor=face, edgecolor=edge, linewidth=0.6, label=label)
        for label, (face, edge, is_used) in entries.items()
        if is_used
    ]
