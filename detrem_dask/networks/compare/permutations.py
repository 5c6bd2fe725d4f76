"""A permutation test of whether a gene set's co-expression differs between two groups."""

from collections.abc import Sequence
from functools import partial
from math import comb

import numpy as np

from detrem_dask.data.gene_lists import listed_genes
from detrem_dask.engine import Blocks, Job, Stage
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import InputError
from detrem_dask.networks.compare.compare_options import CompareCommand
from detrem_dask.networks.compare.contrast import Differences
from detrem_dask.networks.compare.difference_math import permuted_groups, squared_z_scores
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression

_MOST_GENES = 500
_PAIRS_IN_A_UNIT = 2048
_PAIRS_AT_ONCE = 8


def find_gene_set(design: Design, options: CompareCommand) -> np.ndarray | None:
    """Positions in the cohort."""
    if options.gene_set is None:
        return None
    genes = np.sort(listed_genes(options.gene_set, options, design.cohort.genes, "the cohort"))
    if len(genes) > _MOST_GENES:
        raise InputError(f"--gene-set has {len(genes):,} genes, and the limit is {_MOST_GENES}.")
    return genes


def permutation_plan(shape: Shape, genes: int, permutations: int) -> Blocks:
    samples, types, count, pairs = shape.samples, shape.types + 2, permutations + 1, comb(genes, 2)
    memory = samples * (16 * types * genes + 6 * count)
    memory += 32 * _PAIRS_AT_ONCE * types**2 * (samples + count)
    disk = count * (8 * types * pairs / _PAIRS_IN_A_UNIT + samples)
    return Blocks(
        "Permutations", disk, along="pair", length=pairs, fixed_bytes=memory, most=_PAIRS_IN_A_UNIT
    )


def set_variables(
    job: Job,
    expression: Expression,
    source: Differences,
    gene_set: np.ndarray,
    in_second: np.ndarray,
    written: Sequence[int],
    options: CompareCommand,
) -> dict[str, Variable]:
    in_set = np.isin(expression.genes, gene_set)
    genes, donors = np.flatnonzero(in_set), expression.design.donor_numbers
    settings = {"permutations": options.permutations, "seed": options.seed}
    inputs = {"fit": source.fingerprint, "genes": of_values(genes)}
    plan = permutation_plan(expression.shape, len(genes), options.permutations)
    stage = Stage(job, Recipe("permutations", settings, inputs), plan)
    labels = permuted_groups(in_second, donors, options.permutations, options.seed)
    labellings = Variable(("labelling", "sample"), "The real first", "bool", values=labels)
    store = stage.begin(variables={"in_second": labellings})
    sums = source.first.all_types(stage.sum_blocks(partial(_sum_block, source, store, genes)))[
        written
    ]
    stage.seal()
    members = source.estimable(slice(None))[written][:, genes].sum(axis=1)
    pairs = np.where(members > 1, members * (members - 1) / 2, np.nan)
    p_values = np.where(members > 1, (sums >= sums[:, :1] * (1 - 1e-6)).mean(axis=1), np.nan)
    return {
        "in_set": Variable(("gene",), "Whether the gene set has it", "bool", values=in_set),
        "set_statistic": Variable(
            ("cell_type",), "Mean squared z-score of the set's pairs", values=sums[:, 0] / pairs
        ),
        "set_p_value": Variable(("cell_type",), "From permutations by donor", values=p_values),
    }


def _sum_block(source: Differences, store: Store, genes: np.ndarray, block: slice) -> np.ndarray:
    fits = source.first, source.second
    # Each sample keeps the residuals and loadings of its own group's fit.
    order = np.concatenate([fit.store.read("column") for fit in fits])
    labels = store.read("in_second").T[order].astype(np.float32)
    y = np.hstack([fit.residuals(genes) for fit in fits], dtype=np.float32)
    loadings = [fit.samples().loadings(fit.models(genes).variance, y.dtype) for fit in fits]
    w = np.concatenate(loadings, axis=2)
    estimable = fits[0].estimable(genes) & fits[1].estimable(genes)
    pairs = np.column_stack(np.triu_indices(len(genes), 1))[block]
    sums = np.zeros((len(w), labels.shape[1]))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        a, b = pairs[start : start + _PAIRS_AT_ONCE].T
        squares = squared_z_scores(y[a] * y[b], w[:, a] * w[:, b], labels)
        sums += squares.sum(axis=1, where=(estimable[:, a] & estimable[:, b])[..., None])
    return sums
