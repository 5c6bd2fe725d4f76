"""Figures of traits, gene sets and replication."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from detrem_dask.data.network import TISSUE_WIDE
from detrem_dask.engine.storage import Arrays
from detrem_dask.errors import InputError
from detrem_dask.options import suggest
from detrem_dask.plotting.style import GREY, INK, Figure, colours, diverging, dots, short, styled

LEVEL = 0.05
_MOST_MODULES, _MOST_SETS, _SETS_EACH = 30, 36, 3
_MOST_Z = 6  # The colour scale ends here, or one strong trait would wash the others out.
_PANELS_IN_A_ROW = 5


def home_colours(store: Arrays) -> dict[str, Any]:
    """Each type keeps the colour that it has in figures of proportions."""
    named = store.labels("cell_type" if "cell_type" in store else "module_cell_type")
    types = [name for name in dict.fromkeys(named) if name != TISSUE_WIDE]
    return {**dict(zip(types, colours(len(types)), strict=True)), TISSUE_WIDE: "#777777"}


def _modules_in(store: Arrays, cell_types: Sequence[str] | None) -> np.ndarray:
    if "module_cell_type" not in store:
        raise InputError(f"{store.location} has no modules, as its folder had no network with any.")
    homes = store.labels("module_cell_type")
    for name in set(cell_types or ()) - set(homes):
        remedy = suggest(name, list(dict.fromkeys(homes)))
        raise InputError(f"--cell-types names {name!r}, which has no module.{remedy}")
    return np.flatnonzero(np.isin(homes, cell_types or homes))


def _module_labels(store: Arrays, modules: np.ndarray, hubs: int = 3) -> list[str]:
    names, genes = store.labels("module"), store.labels("module_hubs")
    return [
        f"{short(names[m])}: {', '.join(map(short, genes[m].split(', ')[:hubs]))}" for m in modules
    ]


def _value(name: str, value: float) -> str:
    if value != value:
        return f"{name} = NA"
    return (
        f"{name} = {value:.2g}" if value >= 1e-3 else f"{name} = {value:.0e}".replace("e-0", "e-")
    )


@styled
def module_trait_map(store: Arrays, cell_types: Sequence[str] | None = None) -> Figure:
    """Modules by terms. Of many modules, those that follow a trait most clearly."""
    every = _modules_in(store, cell_types)
    p, q = (store.read(f"module_{name}_value").T for name in "pq")
    z = (store.read("module_effect") / store.read("module_standard_error")).T
    # Each term's clearest modules in turn, so that one strong trait does not take every row.
    p_own = np.nan_to_num(p[every], nan=2)
    turn = p_own.argsort(axis=0).argsort(axis=0) + len(every) * ~(q[every] < LEVEL)
    shown = np.sort(every[np.lexsort((p_own.min(axis=1), turn.min(axis=1)))[:_MOST_MODULES]])
    terms, labels = store.labels("term"), _module_labels(store, shown)
    width = 1.6 + 0.068 * max(map(len, labels)) + 0.62 * len(terms)
    figure = Figure((max(width, 5), max(1.8 + 0.22 * len(shown), 3)), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(z[shown], diverging(), Normalize(-_MOST_Z, _MOST_Z), aspect="auto")
    for row, term in np.argwhere(q[shown] < LEVEL):
        colour = "white" if abs(z[shown[row], term]) > 0.6 * _MOST_Z else INK
        text = _value("", q[shown[row], term]).removeprefix(" = ")
        axes.text(term, row, text, ha="center", va="center", size=7, color=colour)
    names = [textwrap.fill(textwrap.shorten(term, 60), 22) for term in terms]
    axes.set_xticks(
        range(len(terms)), names, rotation=50, ha="right", rotation_mode="anchor", size=8
    )
    axes.set_yticks(range(len(shown)), labels, size=8)
    homes = store.read("module_cell_type")[shown]
    for row in np.flatnonzero(homes[1:] != homes[:-1]):
        axes.axhline(row + 0.5, color=INK, linewidth=0.6)
    axes.spines[:].set(visible=True, linewidth=0.6)
    axes.tick_params(length=0)
    bar = figure.colorbar(image, shrink=min(1, 10 / len(shown)), aspect=15, extend="both")
    bar.set_label("Effect / standard error")
    some = f"{len(shown)} of {len(every)} modules. " * (len(shown) < len(every))
    figure.suptitle(f"{some}Numbers are q-values below {LEVEL:g}.", size=8)
    return figure


@styled
def against_trait(store: Arrays, trait: str, along: str, chosen: Sequence[int]) -> Figure:
    """A panel for each of the `chosen` modules or cell types, with the tests that were made."""
    traits = store.labels("trait")
    if trait not in traits:
        raise InputError(f"--trait names {trait!r}, which was not tested.{suggest(trait, traits)}")
    x, labels = (store.read(f"trait_{name}", traits.index(trait)) for name in ("value", "group"))
    groups = [labels[x == place][0] for place in np.unique(x[labels != ""])]
    terms = np.flatnonzero(store.read("term_trait") == trait)
    if len(terms) != max(len(groups) - 1, 1):
        raise InputError(
            f"{store.location} lacks some terms or groups of {trait!r}. Keep them all."
        )
    if along == "module":
        prefix, values, unit = "module", store.read("module_score"), "Module score"
        titles = [own.replace(": ", "\n", 1) for own in _module_labels(store, np.array(chosen))]
        homes = store.read("module_cell_type")[list(chosen)]
    else:
        prefix, values = "proportion", store.read("proportion")
        unit, homes = store.plan.attributes.get("proportion_name", "Proportion"), store.read(along)
        titles, homes = [short(homes[k]) for k in chosen], homes[list(chosen)]
    p, q = (store.read(f"{prefix}_{name}_value")[terms] for name in "pq")
    width = max(2.2, 0.72 * len(groups) + 0.4)
    rows = -(-len(chosen) // int(np.clip(11.5 // width, 1, _PANELS_IN_A_ROW)))
    columns, palette = -(-len(chosen) // rows), home_colours(store)
    height = rows * (3.3 if groups else 2.6) + 0.3
    figure = Figure((width * columns + 0.5, height), layout="constrained")
    for place, (own, title, home) in enumerate(zip(chosen, titles, homes, strict=True)):
        axes, is_given = (
            figure.add_subplot(rows, columns, place + 1),
            np.isfinite(x + values[:, own]),
        )
        notes = [
            f"{_value('p', a)}\n{_value('q', b)}" for a, b in zip(p[:, own], q[:, own], strict=True)
        ]
        _panel(axes, x[is_given], values[is_given, own], groups, notes, palette.get(home, INK))
        axes.set_title(title, size=9)
    figure.supylabel(unit)
    figure.supxlabel(short(trait))
    return figure


def _panel(
    axes: Axes, x: np.ndarray, y: np.ndarray, groups: list[str], notes: list[str], colour: Any
) -> None:
    if groups:
        dots(axes, x + np.random.default_rng(0).uniform(-0.22, 0.22, len(x)), y, colour)
        parts = [y[x == place] for place in range(len(groups))]
        median = {"color": INK, "linewidth": 1.6}
        axes.boxplot(
            parts, positions=range(len(groups)), widths=0.6, showfliers=False, medianprops=median
        )
        names = [f"{short(name)} ({len(own)})" for name, own in zip(groups, parts, strict=True)]
        axes.set_xticks(
            range(len(groups)), names, rotation=35, ha="right", rotation_mode="anchor", size=8
        )
    else:
        dots(axes, x, y, colour)
        ends = np.array([x.min(), x.max()])
        axes.plot(ends, np.polynomial.Polynomial.fit(x, y, 1)(ends), color=INK, linewidth=1.2)
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.18 * (high - low))
    for place, note in zip(range(1, len(groups)) or [(x.min() + x.max()) / 2], notes, strict=True):
        axes.text(
            place, 1, note, transform=axes.get_xaxis_transform(), ha="center", va="top", size=7.5
        )


@styled
def enrichment_dots(store: Arrays, cell_types: Sequence[str] | None = None) -> Figure:
    """Each module's clearest gene sets."""
    every = _modules_in(store, cell_types)
    p, q, overlap = (store.read(f"overlap{n}")[every] for n in ("_p_value", "_q_value", ""))
    if not (q < LEVEL).any():
        raise InputError(f"No module is enriched for a gene set at q < {LEVEL:g}: nothing to draw.")
    best = np.argsort(p, axis=1, kind="stable")[:, :_SETS_EACH]
    pairs = [
        (m, s) for rank in best.T for m in np.argsort(p.min(axis=1)) if q[m, s := rank[m]] < LEVEL
    ]
    modules = list(dict.fromkeys(m for m, _ in pairs))[:_MOST_MODULES]
    sets = list(dict.fromkeys(s for m, s in pairs if m in modules))[:_MOST_SETS]
    modules.sort()
    sets.sort(key=lambda s: (p[modules, s].argmin(), p[modules, s].min()))
    q, overlap = q[np.ix_(modules, sets)], overlap[np.ix_(modules, sets)]
    names = [
        textwrap.shorten(store.labels("gene_set")[s].replace("_", " ")[:200], 55, placeholder="…")
        for s in sets
    ]
    width = 2.4 + 0.068 * max(map(len, names)) + 0.3 * len(modules)
    figure = Figure((max(width, 5), max(1.8 + 0.24 * len(sets), 3.8)), layout="constrained")
    axes, (x, y) = figure.add_subplot(), np.nonzero(q < LEVEL)
    strength, area = -np.log10(np.maximum(q[x, y], 1e-300)), 220 / np.sqrt(overlap[x, y].max())
    scale = Normalize(-np.log10(LEVEL), np.clip(strength.max(), 3, 20))
    points = axes.scatter(
        x,
        y,
        area * np.sqrt(overlap[x, y]),
        strength,
        cmap="viridis_r",
        norm=scale,
        edgecolors=INK,
        linewidths=0.4,
        zorder=2,
    )
    axes.set(xlim=(-0.7, len(modules) - 0.3), ylim=(len(sets) - 0.3, -0.7))
    axes.set_xticks(
        range(len(modules)),
        _module_labels(store, every[modules], 1),
        rotation=55,
        ha="right",
        rotation_mode="anchor",
        size=8,
    )
    axes.set_yticks(range(len(sets)), names, size=8)
    axes.grid(color=GREY, linewidth=0.4)
    sizes = np.unique(np.geomspace(overlap[x, y].min(), overlap[x, y].max(), 3).round())
    keys = [
        axes.scatter([], [], area * np.sqrt(n), "white", edgecolors=INK, linewidths=0.4)
        for n in sizes
    ]
    axes.legend(
        keys,
        [f"{n:.0f}" for n in sizes],
        title="Genes",
        loc="upper left",
        bbox_to_anchor=(1.02, 1),
        labelspacing=1.1,
    )
    extend = "max" if strength.max() > scale.vmax else "neither"
    bar = figure.colorbar(
        points,
        cax=axes.inset_axes((1.08, 0, 0.15 / (0.3 * len(modules) + 1), 0.35)),
        extend=extend,
        ticks=MaxNLocator(4),
    )
    bar.set_label("−log₁₀ q")
    return figure


@styled
def preservation_plot(store: Arrays, cell_types: Sequence[str] | None = None) -> Figure:
    """Each module's z. Of many modules, the largest."""
    every = _modules_in(store, cell_types)
    sizes = store.read("module_size")[every]
    shown = np.sort(every[np.argsort(-sizes, kind="stable")[: 2 * _MOST_MODULES]])
    names = "preservation_z", "preservation_q_value", "module_cell_type"
    (z, q, homes), palette = (store.read(name)[shown] for name in names), home_colours(store)
    figure = Figure((6.5, 1.1 + 0.16 * len(shown)), layout="constrained")
    axes, rows = figure.add_subplot(ylim=(len(shown) - 0.3, -0.7)), np.arange(len(shown))
    tints = [palette.get(home, INK) for home in homes]
    faces = [tint if own < LEVEL else "white" for tint, own in zip(tints, q, strict=True)]
    axes.hlines(rows, 0, z, tints, linewidth=1)
    axes.scatter(z, rows, 26, faces, edgecolors=tints, zorder=2)
    axes.axvline(0, color=GREY, linewidth=0.7, zorder=0)
    axes.set_yticks(rows, _module_labels(store, shown), size=7.5)
    axes.set_xlabel(f"Preservation z (filled where q < {LEVEL:g})")
    if len(shown) < len(every):
        axes.set_title(f"The {len(shown)} largest of {len(every)} modules")
    return figure
