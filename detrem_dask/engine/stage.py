"""Tree sums of the small arrays that a step's units saved."""

from functools import partial

import numpy as np

from detrem_dask.engine.blocks import block_count
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.store import Store

_FAN_IN = 64


def summing_steps(step: str, terms: int, sums: int = 1) -> dict[str, int]:
    """`step` and the levels above it. Its units are `sums` consecutive runs of `terms`."""
    steps = {step: sums * terms}
    while terms > 1:
        terms = block_count(terms, _FAN_IN)
        steps[f"{step}-sum{len(steps)}"] = sums * terms
    return steps


def tree_sum(job: Job, store: Store, step: str, sums: int = 1) -> np.ndarray:
    """The sums of a finished step, stacked. A fixed order gives a rerun the same bits."""
    below, *levels = summing_steps(step, store.plan["steps"][step] // sums, sums)
    for level in levels:
        job.runner.run(store, level, partial(_add, below, level, sums), "Summing")
        below = level
    return np.stack([store.load(below, unit) for unit in range(sums)])


def _add(below: str, level: str, sums: int, store: Store, index: int) -> None:
    terms = store.plan["steps"][below] // sums
    run, node = divmod(index, store.plan["steps"][level] // sums)
    children = range(node * _FAN_IN, min((node + 1) * _FAN_IN, terms))
    total = store.load(below, run * terms + children[0])
    for child in children[1:]:
        total += store.load(below, run * terms + child)
    store.save(level, index, total)
