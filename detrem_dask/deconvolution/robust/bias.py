"""The platform's bias, learned by reductions over chunks of samples.

The cohort is read once, for its mean. The rounds that follow read only a copy of the panel.
"""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from detrem_dask.data.cell_types import sum_genes
from detrem_dask.data.cohort import CHUNKS, Cohort
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust import robust_math
from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage import summing_steps, tree_sum
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable

_LABEL = "Platform bias"
_LEVEL = {
    "composition": ("cell_type",),
    "covariance": ("cell_type", "cell_type_b"),
    "spread": ("marker",),
}


@dataclass(frozen=True)
class Bias:
    factors: np.ndarray  # b, for each gene in use
    markers: np.ndarray  # Positions among them
    level: robust_math.Level


def learn_bias(job: Job, cohort: Cohort, problem: Problem, tuning: robust_math.Tuning) -> Bias:
    abundance = problem.profiles.abundance
    genes, markers = robust_math.panel_genes(abundance, tuning.markers)
    inputs = {"bulk": cohort.content, "profiles": of_values(abundance, problem.bulk_groups)}
    store = job.workspace.intermediate(Recipe("bias", asdict(tuning), dict(inputs)))
    _begin(job, store, cohort, problem, genes, markers)
    job.runner.run(store, "sums0", partial(_copy_chunk, cohort), _LABEL)
    mean = robust_math.as_shares(tree_sum(job, store, "sums0")[0])
    job.runner.run(store, "level0", partial(_first_level, mean[genes]), _LABEL, here=True)
    for number in range(1, robust_math.ROUNDS + 1):
        job.runner.run(store, f"sums{number}", partial(_sum_chunk, number), _LABEL)
        refit = partial(_next_level, number, tree_sum(job, store, f"sums{number}")[0])
        job.runner.run(store, f"level{number}", refit, _LABEL, here=True)
    store.seal()
    level = _read_level(store, robust_math.ROUNDS)
    return Bias(mean / (level.composition @ abundance), genes[:markers], level)


def _begin(
    job: Job, store: Store, cohort: Cohort, problem: Problem, genes: np.ndarray, markers: int
) -> None:
    samples, types = len(cohort.samples), len(problem.types.names)
    sample_bytes = 8 * max(len(cohort.genes) + len(problem.genes), 8 * len(genes))
    chunk = job.block(store, "chunk", CHUNKS["sample"], sample_bytes)
    chunks = block_count(samples, chunk)
    job.budget(
        *(store, _LABEL, f"{robust_math.ROUNDS + 1} passes over {chunks:,} chunks"),
        memory=min(chunk, samples) * sample_bytes,
        disk=8 * (samples * len(genes) + chunks * (len(problem.genes) + 2 * types * len(genes))),
    )
    steps: dict[str, int] = {}
    for number in range(robust_math.ROUNDS + 1):
        steps |= summing_steps(f"sums{number}", chunks) | {f"level{number}": 1}
    plain = partial(Variable, compressed=False)
    abundance, groups = problem.profiles.abundance[:, genes], problem.bulk_groups
    store.begin(
        labels={
            **dict.fromkeys(("cell_type", "cell_type_b"), types),
            "sample": samples,
            "panel": len(genes),
            "marker": markers,
            "cohort_gene": len(cohort.genes),
            "round": robust_math.ROUNDS + 1,
        },
        variables={
            "gene_position": plain(("cohort_gene",), "Among those in use", "int32", values=groups),
            "panel_position": plain(("panel",), "Among those in use", "int32", values=genes),
            "abundance": plain(("cell_type", "panel"), "In the reference", values=abundance),
            "share": plain(("sample", "panel"), "Of the sample's sum", chunks={"sample": chunk}),
            "mean": plain(("panel",), "Over samples"),
            **{
                name: plain(("round", *dims), "After each round", chunks={"round": 1})
                for name, dims in _LEVEL.items()
            },
        },
        steps=steps,
        layout={
            "chunk": chunk,
            "samples": samples,
            "genes": len(problem.genes),
            "markers": markers,
        },
    )


def _samples(store: Store, index: int) -> slice:
    return block_slice(index, store.layout["samples"], store.layout["chunk"])


def _copy_chunk(cohort: Cohort, store: Store, index: int) -> None:
    bulk = cohort.read(_samples(store, index), slice(None))
    bulk = sum_genes(bulk, store.read("gene_position"), store.layout["genes"])
    totals = bulk.sum(axis=1)
    scale = 1 / np.where(totals > 0, totals, 1)
    panel = bulk[:, store.read("panel_position")]
    store.write("share", _samples(store, index), panel * scale[:, None])
    store.save("sums0", index, scale @ bulk)


def _first_level(mean: np.ndarray, store: Store, _: int) -> None:
    store.write("mean", ..., mean)
    level = robust_math.first_level(
        _read_panel(store), robust_math.Tuning(**store.plan["settings"])
    )
    _write_level(store, 0, level)


def _sum_chunk(number: int, store: Store, index: int) -> None:
    shares = store.read("share", _samples(store, index))
    sums = robust_math.sample_sums(shares, _read_panel(store), _read_level(store, number - 1))
    store.save(f"sums{number}", index, sums)


def _next_level(number: int, sums: np.ndarray, store: Store, _: int) -> None:
    before, tuning = _read_level(store, number - 1), robust_math.Tuning(**store.plan["settings"])
    _write_level(store, number, robust_math.next_level(sums, _read_panel(store), before, tuning))


def _read_panel(store: Store) -> robust_math.Panel:
    return robust_math.Panel(store.read("abundance"), store.read("mean"), store.layout["markers"])


def _read_level(store: Store, number: int) -> robust_math.Level:
    return robust_math.Level(**{name: store.read(name, number) for name in _LEVEL})


def _write_level(store: Store, number: int, level: robust_math.Level) -> None:
    for name in _LEVEL:
        store.write(name, number, getattr(level, name))
