"""A small single-cell reference over the genes and types of `tests.support.mixture`."""

import anndata
import numpy as np
import pandas as pd


def reference_cells(subjects=24, genes=30, seed=0):
    """Three cells for each subject and type. The first 6 genes vary together in t1."""
    generator = np.random.default_rng(seed)
    noise = generator.normal(size=(subjects, 3, genes))
    noise[:, 1, :6] = 0.3 * noise[:, 1, :6] + 2 * generator.normal(size=(subjects, 1))
    rates = np.exp(generator.normal(5, 0.3, (3, genes)) + 0.2 * noise)
    subject, kind, _ = np.indices((subjects, 3, 3)).reshape(3, -1)
    obs = {"subject": [f"d{s:02}" for s in subject], "cell_type": [f"t{k}" for k in kind]}
    return anndata.AnnData(
        generator.poisson(rates[subject, kind]).astype(np.float32),
        pd.DataFrame(obs, [f"c{i}" for i in range(len(subject))]),
        pd.DataFrame(index=[f"g{j:05}" for j in range(genes)]),
    )


def summed(cells):
    """Counts by (cell_type, subject) and gene."""
    keys = [cells.obs[key].astype(str) for key in ("cell_type", "subject")]
    return cells.to_df().astype(float).groupby(keys).sum()
