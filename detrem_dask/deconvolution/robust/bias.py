"""The platform's bias, learned by reductions over chunks of samples.

The cohort is read once, for its mean. The rounds that follow read only a copy of the panel.
"""

from dataclasses import asdict
from functools import partial

import numpy as np

from detrem_dask.data.cell_types import sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.deconvolution.deconvolver import Task
from detrem_dask.deconvolution.robust import level_math
from detrem_dask.deconvolution.robust.robust_math import Level, Panel, Tuning
from detrem_dask.engine import SAVED, Blocks, Stage, sample_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values


def bias_plan(task: Task, tuning: Tuning) -> Blocks:
    types, genes = task.problem.profiles.abundance.shape
    panel = min(types * tuning.markers, genes) + min(tuning.anchors, genes)
    memory = 8 * max(len(task.cohort.genes) + genes + 2 * panel, 8 * panel)
    sums = genes + level_math.ROUNDS * (types + 2) * panel
    return sample_blocks("Platform bias", len(task.cohort.samples), memory, 8 * (panel + sums / 64))


def learn_bias(task: Task, panel: Panel, tuning: Tuning) -> tuple[np.ndarray, Level]:
    """b for each gene in use, and the level that it rests on."""
    cohort, groups, profiles = task.cohort, task.problem.bulk_groups, task.problem.profiles
    abundance, sizes = profiles.abundance, profiles.cell_size
    inputs = {"bulk": cohort.content, "profiles": of_values(abundance, sizes, groups, panel.genes)}
    stage = Stage(task.job, Recipe("bias", asdict(tuning), inputs), bias_plan(task, tuning))
    shares = Variable(("sample", "panel"), "Of the sample's sum", compressed=False)
    store = stage.begin({"panel": len(panel.genes)}, {"share": shares})
    stage.map_blocks(partial(_copy_chunk, cohort, groups, abundance.shape[1], panel.genes), "copy")
    mean = stage.total("copy") / np.count_nonzero(cohort.sample_totals)
    level = stage.iterate(
        level_math.first_level(mean[panel.genes], panel, sizes, tuning),
        partial(_sum_chunk, store, panel),
        partial(level_math.next_level, panel=panel, sizes=sizes, tuning=tuning),
        level_math.ROUNDS,
    )
    stage.seal()
    mean[panel.genes] = level.mean
    return mean / (level.composition @ abundance), level


def _copy_chunk(
    cohort: Cohort, groups: np.ndarray, genes: int, panel: np.ndarray, samples: slice
) -> dict[str, np.ndarray]:
    bulk, totals = cohort.read(samples, slice(None)), cohort.sample_totals[samples]
    scale = 1 / np.where(totals > 0, totals, 1)
    wanted, order = np.unique(panel, return_inverse=True)
    place = np.full(genes + 1, -1)
    place[wanted] = np.arange(len(wanted))
    shares = sum_genes(bulk, place[groups], len(wanted)).take(order, axis=1) * scale[:, None]
    return {"share": shares, SAVED: sum_genes(scale @ bulk, groups, genes)}


def _sum_chunk(store: Store, panel: Panel, level: Level, samples: slice) -> np.ndarray:
    return level_math.sample_sums(store.read("share", samples), panel, level)
