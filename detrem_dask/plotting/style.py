"""What all figures share. They never touch pyplot, so they need no display and leave no state."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap

Arguments = ParamSpec("Arguments")

GREY, INK, ACCENT = "#cfcfcf", "#333333", "#d55e00"
# Okabe and Ito's colours, which colour-blind readers can tell apart
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"]
_STYLE: Any = {
    "text.parse_math": False,  # A label may hold $.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10.5,
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "detrem-dask",  # The same figure gives the same bytes.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Text stays editable.
}
_WITHOUT_DATES: Any = {
    "png": {"Software": None},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
_LONGEST_LABEL = 26
_PANELS_IN_A_ROW = 5


class Figure(matplotlib.figure.Figure):
    def encoded(self, file_format: str = "png", dpi: int = 200) -> bytes:
        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            self.savefig(content, format=file_format, dpi=dpi, metadata=_WITHOUT_DATES[file_format])
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook shows the figure without pyplot."""
        return self.encoded(dpi=100)


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def in_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **keywords)

    return in_style


def single_panel(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def panels(titles: Sequence[str], height: float = 2.2) -> tuple[Figure, list[Axes]]:
    """A titled panel for each, in rows."""
    rows = -(-len(titles) // _PANELS_IN_A_ROW)
    columns = -(-len(titles) // rows)
    figure = Figure((max(4, 1.9 * columns + 0.4), height * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(short(title))
    return figure, axes


def dots(panel: Axes, x: Any, y: Any, colour: Any) -> None:
    size, alpha = (4, 0.9) if len(x) < 50 else (2.5, 0.45) if len(x) < 5000 else (1.5, 0.2)
    panel.plot(x, y, "o", color=colour, ms=size, alpha=alpha, mew=0, rasterized=len(x) >= 5000)


def colours(count: int) -> list[Any]:
    if count <= len(_COLOURS):
        return _COLOURS[:count]
    if count <= 20:
        return [matplotlib.colormaps["tab20"](place) for place in range(count)]
    return list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))


def short(label: str) -> str:
    """On one line. A long label loses its middle, since names often differ only at the end."""
    label, half = " ".join(label.split()), _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def diverging() -> Colormap:
    """Blue to red through pure white, which no one can take for the grey of a missing value."""
    stops = matplotlib.colormaps["RdBu_r"](np.linspace(0, 1, 11))
    stops[5] = 1
    return LinearSegmentedColormap.from_list("correlation", stops, 255).with_extremes(bad=GREY)
