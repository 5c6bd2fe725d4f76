"""The stage pattern: sums, iteration and their resumption."""

from functools import partial

import numpy as np
import pytest

from detrem_dask.compute_options import ComputeOptions
from detrem_dask.engine.job import open_job
from detrem_dask.engine.stage import Stage
from detrem_dask.engine.stage_plans import gene_blocks
from detrem_dask.engine.storage.fingerprints import Recipe

VALUES = np.random.default_rng(0).lognormal(size=300)


def weighted(calls, limit, centre, block):
    """Weiszfeld's step towards the median."""
    if len(calls) == limit:
        raise InterruptedError
    calls.append(block)
    weights = 1 / np.maximum(abs(VALUES[block] - centre), 1e-3)
    return np.array([weights @ VALUES[block], weights.sum()])


def median(out, calls, limit=None):
    with open_job(ComputeOptions.parse({"out": out, "memory_limit": "600MB"})) as job:
        stage = Stage(job, Recipe("median"), gene_blocks("Median", 300, 8, 0, most=128))
        term, has_converged = partial(weighted, calls, limit), lambda a, b: abs(a - b) < 1e-4
        return stage.iterate(3.0, term, lambda _, sums: sums[0] / sums[1], 200, has_converged)


def test_an_iteration_stops_on_converging_and_resumes_with_the_same_bits(tmp_path):
    whole, before, after = [], [], []
    found = median(tmp_path / "a", whole)
    assert found == pytest.approx(np.median(VALUES), abs=0.01) and 9 < len(whole) < 3 * 200
    with pytest.raises(InterruptedError):
        median(tmp_path / "b", before, limit=7)
    assert median(tmp_path / "b", after) == found
    assert len(before) + len(after) == len(whole)


def test_a_tree_of_several_levels_sums_every_block(tmp_path):
    with open_job(ComputeOptions.parse({"out": tmp_path})) as job:
        stage = Stage(job, Recipe("total"), gene_blocks("Total", 300, 8, 0, most=2))
        total = stage.sum_blocks(lambda block: VALUES[block].sum(keepdims=True))
    assert total == pytest.approx(VALUES.sum()) and "block-sum-sum" in stage.store.plan.steps
