"""Cohorts with known fractions, a platform bias, and subjects that differ from the reference's."""

from dataclasses import dataclass

import anndata
import numpy as np
import pandas as pd

TYPES = list("abcd")
GENES = [f"g{i:04}" for i in range(1200)]
SIZES = np.array([1.0, 2.0, 0.5, 1.5]) * 2000


@dataclass
class Study:
    bulk: pd.DataFrame  # (gene, sample)
    signature: pd.DataFrame  # (gene, cell_type)
    pseudobulk: anndata.AnnData
    cells: pd.DataFrame  # Fractions (sample, cell_type), as is the next
    rna: pd.DataFrame
    bias: pd.Series


def shares(values):
    return values / values.sum(axis=-1, keepdims=True)


def study(samples=40, bias_spread=1.0, subject_spread=0.2, seed=0):
    """Each sample, and each of the reference's six subjects, has profiles of its own."""
    generator = np.random.default_rng(seed)
    level = generator.normal(0, 1, len(GENES)) + generator.normal(0, 0.6, (len(TYPES), len(GENES)))
    level[np.arange(400) % len(TYPES), np.arange(400)] += generator.uniform(2, 4, 400)
    signature = shares(np.exp(level)) * SIZES[:, None]
    own = signature * generator.lognormal(0, subject_spread, (6 + samples, *signature.shape))
    bias = generator.lognormal(0, bias_spread, len(GENES))
    cells = generator.dirichlet([10, 5, 3, 2], samples)
    reads = cells[:, :, None] * own[6:] * bias
    names = [f"s{i:03}" for i in range(samples)]
    rows = [(f"donor{s}", name, 100) for s in range(6) for name in TYPES]
    return Study(
        pd.DataFrame(generator.poisson(5e6 * shares(reads.sum(axis=1))).T, GENES, names),
        pd.DataFrame(signature.T, GENES, TYPES),
        anndata.AnnData(
            generator.poisson(100 * own[:6]).reshape(-1, len(GENES)).astype(float),
            pd.DataFrame(rows, columns=["subject", "cell_type", "n_cells"]).rename(index=str),
            pd.DataFrame(index=GENES),
        ),
        pd.DataFrame(cells, names, TYPES),
        pd.DataFrame(shares(reads.sum(axis=2)), names, TYPES),
        pd.Series(bias, GENES),
    )


def rmse(found, truth):
    return float(
        np.sqrt(((found.to_pandas().loc[truth.index, truth.columns] - truth) ** 2).mean(None))
    )
