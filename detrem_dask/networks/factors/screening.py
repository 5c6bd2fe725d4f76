"""Which of many genes the modules are learned from.

A broad module shows in any sample of the genes. A small one does not, so its genes are found
first: each has a few neighbours that it correlates with beyond what broad modules explain.
"""

from functools import partial

import numpy as np

from detrem_dask.engine import Blocks, Job, Stage, gather_blocks, gene_blocks
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.storage import Recipe, Store, Variable
from detrem_dask.networks.calibrated.gene_math import Samples, can_be_modelled
from detrem_dask.networks.factors.residual_math import log_residuals
from detrem_dask.networks.factors.seed_math import (
    NEIGHBOURS,
    chance_correlation,
    components,
    nearest,
    unit_rows,
    without,
)
from detrem_dask.numerics.residuals import gene_batches
from detrem_dask.preparation.design import Shape

# Genes × samples that modules are learned from, beside the panel. Time grows with it, and a
# module's score gains little from more than some dozens of its genes.
_VALUES = 2_000_000
_LEAST_GENES, _MOST_GENES = 1000, 3000
_BROAD, _SAMPLES_FOR_ONE = 32, 6  # Components taken out, and the samples that each needs
_RUN = 512  # Genes read at once


def learning_size(shape: Shape) -> int:
    return min(int(np.clip(_VALUES // shape.samples, _LEAST_GENES, _MOST_GENES)), shape.genes)


def screening_plans(shape: Shape) -> list[Blocks]:
    if learning_size(shape) == shape.genes:
        return []
    row, some = 4 * shape.samples, learning_size(shape)
    return [
        gene_blocks("Residuals", shape.genes, 6 * row, row, fixed_bytes=3 * some * row),
        gene_blocks("Neighbours", shape.genes, 3 * row + 4 * _RUN, 8, fixed_bytes=3 * _RUN * row),
    ]


def choose_genes(
    job: Job, expression: Store, samples: Samples, shape: Shape, inputs: dict[str, str]
) -> np.ndarray:
    """Positions in `expression`: the most tightly linked genes, then others at every level."""
    if not (plans := screening_plans(shape)):
        return np.arange(shape.genes)
    count, stage = learning_size(shape), Stage(job, Recipe("residuals", {}, inputs), plans[0])
    units = Variable(
        ("gene", "sample"), "Residuals of length 1", "float32", {"gene": _RUN}, compressed=False
    )
    level = Variable(("gene",), "Mean expression, or 0 if the gene cannot be modelled")
    store = stage.begin({"sample": shape.samples}, {"unit": units, "level": level})
    stage.map_blocks(partial(_unit_block, expression, samples))
    stage.run("broad", partial(_find_broad, count))
    stage.seal()
    recipe = Recipe("neighbours", {}, {"residuals": store.fingerprint})
    tightness = gather_blocks(job, recipe, plans[1], partial(_tightness, store))
    left = shape.samples - len(store.load("broad", 0))
    linked = np.count_nonzero(tightness > chance_correlation(shape.genes, left))
    tightest = np.argsort(-tightness, kind="stable")[: min(linked, count // 2)]
    levels = store.read("level")
    levels[tightest] = 0
    return np.union1d(tightest, _at_every_level(levels, count - len(tightest)))


def _at_every_level(levels: np.ndarray, count: int) -> np.ndarray:
    """By their values, and so whatever their names and order."""
    order = np.argsort(levels, kind="stable")[np.count_nonzero(levels <= 0) :]
    return order[np.linspace(0, len(order) - 1, min(count, len(order))).astype(np.intp)]


def _unit_block(expression: Store, samples: Samples, genes: slice) -> dict[str, np.ndarray]:
    values = expression.read("expression", genes)
    units, is_used = np.zeros(values.shape, np.float32), can_be_modelled(values)
    for batch in gene_batches(values):
        if len(rows := batch.start + np.flatnonzero(is_used[batch])):
            residuals = log_residuals(values[rows], samples)
            units[rows] = unit_rows(residuals.relative * residuals.inverse_noise(samples))
    return {"unit": units, "level": values.mean(axis=1) * is_used}


def _find_broad(count: int, store: Store, index: int) -> None:
    units = store.read("unit", _at_every_level(store.read("level"), count))
    most = int(np.clip(units.shape[1] // _SAMPLES_FOR_ONE, 1, _BROAD))
    store.save("broad", index, components(units, most)[1] if len(units) else units)


def _tightness(store: Store, genes: slice) -> np.ndarray:
    """Each gene's |correlation| with the last of its nearest neighbours."""
    axes, total = store.load("broad", 0), store.shape("unit")[0]
    own = without(store.read("unit", genes), axes)
    sizes = np.zeros((len(own), NEIGHBOURS + 1), np.float32)
    for run in range(block_count(total, _RUN)):
        others = without(store.read("unit", block_slice(run, total, _RUN)), axes)
        nearest(own, others, sizes)
    return sizes[:, -1]
