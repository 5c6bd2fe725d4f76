"""A permutation test of whether a gene set's co-expression differs between two groups."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from detrem_dask.engine.blocks import block_count, block_slice
from detrem_dask.engine.job import Job
from detrem_dask.engine.stage import summing_steps, tree_sum
from detrem_dask.engine.storage.fingerprints import Recipe, of_values
from detrem_dask.engine.storage.store import Store, Variable
from detrem_dask.errors import InputError
from detrem_dask.io.matching import find_genes
from detrem_dask.networks.compare.compare_options import CompareCommand
from detrem_dask.networks.compare.contrast import Differences
from detrem_dask.networks.compare.difference_math import permuted_groups, squared_z_scores
from detrem_dask.preparation.normalise import Expression, Request

_LABEL = "Permutations"
_MOST_GENES = 500
_PAIRS_IN_A_UNIT = 2048
_PAIRS_AT_ONCE = 8


def find_gene_set(job: Job, request: Request, options: CompareCommand) -> np.ndarray | None:
    """Positions in the cohort."""
    if options.gene_set is None:
        return None
    from detrem_dask.io.sheets import read_gene_list

    wanted = read_gene_list(job.local(options.gene_set), options)
    genes = np.sort(find_genes(wanted, request.design.cohort.genes, "the cohort"))
    if len(genes) > _MOST_GENES:
        raise InputError(f"--gene-set has {len(genes):,} genes, and the limit is {_MOST_GENES}.")
    return genes


def set_variables(
    job: Job,
    expression: Expression,
    source: Differences,
    gene_set: np.ndarray,
    in_second: np.ndarray,
    written: Sequence[int],
    options: CompareCommand,
) -> dict[str, Variable]:
    """A dry run only plans."""
    in_set = np.isin(expression.genes, gene_set)
    genes, donors = np.flatnonzero(in_set), expression.design.donor_numbers
    settings = {"permutations": options.permutations, "seed": options.seed}
    inputs = {"fit": source.fingerprint, "genes": of_values(genes)}
    store = job.workspace.intermediate(Recipe("permutations", settings, {**inputs}))
    units = block_count(len(genes) * (len(genes) - 1) // 2, _PAIRS_IN_A_UNIT)
    (samples, types), count = expression.design.proportions.shape, options.permutations + 1
    job.budget(
        *(store, _LABEL, f"{units:,} blocks of pairs"),
        memory=samples * (16 * (types + 2) * len(genes) + 6 * count)
        + 32 * _PAIRS_AT_ONCE * (types + 2) ** 2 * (samples + count),
        disk=8 * units * types * count + samples * count,
    )
    if job.dry_run:
        return {}
    labels = permuted_groups(in_second, donors, options.permutations, options.seed)
    store.begin(
        labels={"labelling": count, "sample": samples, "gene": len(genes)},
        variables={
            "in_second": Variable(("labelling", "sample"), "The real first", "bool", values=labels),
            "position": Variable(("gene",), "In the expression", "int64", values=genes),
        },
        steps=summing_steps("pairs", units),
    )
    job.runner.run(store, "pairs", partial(_sum_block, source), _LABEL)
    sums = source.first.all_types(tree_sum(job, store, "pairs")[0])[written]
    store.seal()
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


def _sum_block(source: Differences, store: Store, index: int) -> None:
    genes, fits = store.read("position"), (source.first, source.second)
    # Each sample keeps the residuals and loadings of its own group's fit.
    order = np.concatenate([fit.store.read("column") for fit in fits])
    labels = store.read("in_second").T[order].astype(np.float32)
    y = np.hstack([fit.residuals(genes, "float32") for fit in fits])
    loadings = [fit.samples().loadings(fit.models(genes).variance, y.dtype) for fit in fits]
    w = np.concatenate(loadings, axis=2)
    estimable = fits[0].estimable(genes) & fits[1].estimable(genes)
    pairs = np.column_stack(np.triu_indices(len(genes), 1))
    pairs = pairs[block_slice(index, len(pairs), _PAIRS_IN_A_UNIT)]
    sums = np.zeros((len(w), labels.shape[1]))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        a, b = pairs[start : start + _PAIRS_AT_ONCE].T
        squares = squared_z_scores(y[a] * y[b], w[:, a] * w[:, b], labels)
        sums += squares.sum(axis=1, where=(estimable[:, a] & estimable[:, b])[..., None])
    store.save("pairs", index, sums)
