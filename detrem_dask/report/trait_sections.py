"""The report's sections on traits and on gene sets."""

from collections import defaultdict

import numpy as np

from detrem_dask.data.genes import gene_names, read_genes
from detrem_dask.engine.storage import Arrays
from detrem_dask.plotting import finding_plots
from detrem_dask.plotting.finding_plots import LEVEL
from detrem_dask.report.elements import (
    Block,
    Heading,
    Image,
    Section,
    Text,
    TextTable,
    counted,
    listed,
    percent,
    probability,
)

_GENES_SHOWN, _SETS_SHOWN = 8, 6


def clearest(p: np.ndarray, q: np.ndarray, most: int | None = None) -> np.ndarray:
    hits = np.flatnonzero(q < LEVEL)
    return hits[np.argsort(p[hits], kind="stable")[:most]]


def arrow(effect: float) -> str:
    return "↑" if effect > 0 else "↓"


def trait_section(store: Arrays) -> Section:
    section = Section(
        "Traits", findings=[_summary(store, t) for t in range(store.shape("term")[0])]
    )
    adjust, terms = store.plan.settings.get("adjust"), store.labels("term")
    samples, by_size = np.isfinite(store.read("trait_value")).sum(axis=1), defaultdict(list)
    for name, count, donors in zip(
        store.labels("trait"), samples, store.read("trait_donors"), strict=True
    ):
        by_size[f"{count:,} samples" + f" of {donors:,} donors" * bool(donors < count)].append(name)
    tested = "; ".join(f"{listed(names)} in {size}" for size, names in by_size.items())
    section.blocks.append(
        Text(f"Tested: {tested}{f', allowing for {listed(adjust)}' if adjust else ''}.")
    )
    if "proportion_effect" in store:
        section.blocks += _proportions(store, terms)
    if "gene_q_value" in store:
        section.blocks += _genes(store, terms)
    return section


def _summary(store: Arrays, term: int) -> str:
    parts = []
    for prefix, along, noun in (
        ("proportion", "cell_type", "proportion"),
        ("module", "module", "module"),
    ):
        if f"{prefix}_effect" in store:
            effect, p, q = (
                store.read(f"{prefix}_{n}", term) for n in ("effect", "p_value", "q_value")
            )
            names = [f"{store.labels(along)[k]} {arrow(effect[k])}" for k in clearest(p, q)]
            parts.append(
                f"{counted(len(names), noun)} ({listed(names, 5)})" if names else f"no {noun}"
            )
    if "gene_q_value" in store:
        placed = (store.read("gene_q_value", term) < LEVEL).any(axis=0)
        count = (placed | (store.read("gene_tissue_q_value", term) < LEVEL)).sum()
        parts.append(
            f"{counted(count, 'gene')} ({placed.sum():,} with a cell type)" if count else "no gene"
        )
    return f"{store.labels('term')[term]}, at q < {LEVEL:g}: {listed(parts)}."


def _proportions(store: Arrays, terms: list[str]) -> list[Block]:
    types = store.labels("cell_type")
    effect, error, change, p, q = (
        store.read(f"proportion_{n}")
        for n in ("effect", "standard_error", "difference", "p_value", "q_value")
    )
    rows = [
        [
            terms[t],
            types[k],
            *(
                f"{v:.2g}".replace("-", "−")
                for v in (100 * change[t, k], effect[t, k], error[t, k])
            ),
            probability(p[t, k]),
            probability(q[t, k]),
        ]
        for t, k in np.argwhere(np.isfinite(p))
    ]
    hits = [row for row, own in zip(rows, q[np.isfinite(p)], strict=True) if own < LEVEL]
    header = [
        "Term",
        "Cell type",
        "Change, points",
        "log₂ ratio",
        "Standard error",
        "p-value",
        "q-value",
    ]
    text = (
        "When one type grows, the shares of all others shrink. So each is tested as its ratio to "
        "the types that do not change. A measure’s effects are for one of its units."
    )
    blocks: list[Block] = [
        Heading("Proportions"),
        Text(text),
        *([TextTable(header, hits, "llrrrrr")] if hits else []),
        TextTable(header, rows, "llrrrrr", "Every test"),
    ]
    if rows:
        trait = store.labels("term_trait")[np.nanargmin(p) // len(types)]
        figure = finding_plots.against_trait(store, trait, "cell_type", range(len(types)))
        blocks.append(Image.of(figure, f"Each type’s proportion by {trait}."))
    return blocks


def _genes(store: Arrays, terms: list[str]) -> list[Block]:
    names, rows = gene_names(read_genes(store)), []
    for t, term in enumerate(terms):
        tests = [
            np.vstack([store.read(f"gene_{n}", t), store.read(f"gene_tissue_{n}", t)])
            for n in ("effect", "p_value", "q_value")
        ]
        for home, effect, p, q in zip(
            [*store.labels("cell_type"), "the whole tissue"], *tests, strict=True
        ):
            if len(hits := clearest(p, q)):
                genes = ", ".join(
                    f"{names[g]}\N{NO-BREAK SPACE}{arrow(effect[g])}" for g in hits[:_GENES_SHOWN]
                )
                rows.append([term, home, f"{len(hits):,}", genes])
    text = (
        f"These have q < {LEVEL:g}. In a type, that includes the doubt about the type. The whole "
        "tissue is compared at equal composition. gene_tests.tsv has every test."
    )
    table = TextTable(["Term", "Where", "Genes", "The clearest"], rows, "llrl")
    return [
        Heading("Genes"),
        *([Text(text), table] if rows else [Text(f"No gene has q < {LEVEL:g}.")]),
    ]


def set_section(store: Arrays) -> Section:
    names, rows, sizes = store.labels("gene_set"), [], store.read("set_size")
    arrays = [store.read(f"set_{n}") for n in ("coexpression", "expected", "p_value", "q_value")]
    for home, share, expected, p, q in zip(store.labels("cell_type"), *arrays, strict=True):
        rows += [
            [
                home,
                names[s].replace("_", " "),
                f"{sizes[s]:,}",
                percent(share[s]),
                percent(expected[s]),
                probability(q[s]),
            ]
            for s in clearest(p, q, _SETS_SHOWN)
        ]
    count = (arrays[-1] < LEVEL).any(axis=0).sum()
    finding = f"Co-expressed in a type: {count:,} of {counted(len(names), 'gene set')}."
    text = (
        "Sets whose genes have more edges among them than random sets matched for expression and "
        f"for the type’s share. At most {_SETS_SHOWN} are shown for each type."
    )
    header = ["Cell type", "Gene set", "Genes", "Pairs linked", "In random sets", "q-value"]
    blocks: list[Block] = (
        [Text(text), TextTable(header, rows, "llrrrr")] if rows else [Text(finding)]
    )
    return Section("Gene sets", blocks, [finding])
