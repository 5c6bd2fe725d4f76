"""The platform's bias, learned by reductions over chunks of samples.

The cohort is read once, for its mean. The rounds that follow read only a copy of the panel.
"""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from detrem_dask.data.cell_types import sum_genes
from detrem_dask.data.cohort import Cohort
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust import robust_math
from detrem_dask.engine import SAVED, Blocks, Job, Stage, sample_blocks
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values


@dataclass(frozen=True)
class Bias:
    factors: np.ndarray  # b, for each gene in use
    markers: np.ndarray  # Positions among them
    level: robust_math.Level


def bias_plan(cohort: Cohort, problem: Problem, tuning: robust_math.Tuning) -> Blocks:
    panel = len(robust_math.panel_genes(problem.profiles.abundance, tuning.markers)[0])
    memory = 8 * max(len(cohort.genes) + len(problem.genes), 8 * panel)
    sums = len(problem.genes) + 2 * robust_math.ROUNDS * len(problem.types.names) * panel
    return sample_blocks("Platform bias", len(cohort.samples), memory, 8 * (panel + sums / 64))


def learn_bias(job: Job, cohort: Cohort, problem: Problem, tuning: robust_math.Tuning) -> Bias:
    abundance = problem.profiles.abundance
    genes, markers = robust_math.panel_genes(abundance, tuning.markers)
    inputs = {"bulk": cohort.content, "profiles": of_values(abundance, problem.bulk_groups)}
    stage = Stage(job, Recipe("bias", asdict(tuning), inputs), bias_plan(cohort, problem, tuning))
    shares = Variable(("sample", "panel"), "Of the sample's sum", compressed=False)
    store = stage.begin({"panel": len(genes)}, {"share": shares})
    copy = partial(_copy_chunk, cohort, problem.bulk_groups, len(problem.genes), genes)
    stage.map_blocks(copy, "copy")
    mean = robust_math.as_shares(stage.total("copy"))
    panel = robust_math.Panel(abundance[:, genes], mean[genes], markers)
    level = stage.iterate(
        robust_math.first_level(panel, tuning),
        partial(_sum_chunk, store, panel),
        lambda before, sums: robust_math.next_level(sums, panel, before, tuning),
        robust_math.ROUNDS,
    )
    stage.seal()
    return Bias(mean / (level.composition @ abundance), genes[:markers], level)


def _copy_chunk(
    cohort: Cohort, groups: np.ndarray, genes: int, panel: np.ndarray, samples: slice
) -> dict[str, np.ndarray]:
    bulk = sum_genes(cohort.read(samples, slice(None)), groups, genes)
    totals = bulk.sum(axis=1)
    scale = 1 / np.where(totals > 0, totals, 1)
    return {"share": bulk[:, panel] * scale[:, None], SAVED: scale @ bulk}


def _sum_chunk(
    store: Store, panel: robust_math.Panel, level: robust_math.Level, samples: slice
) -> np.ndarray:
    return robust_math.sample_sums(store.read("share", samples), panel, level)
