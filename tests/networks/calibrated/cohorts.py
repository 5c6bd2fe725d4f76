"""Small realistic cohorts with known networks, and scores against them."""

import numpy as np
import pandas as pd

from detrem_dask.simulate.realistic import realistic_cohort
from detrem_dask.simulate.type_means import synthetic_profiles


def simulated(samples=400, genes=240, seed=0, **design):
    return realistic_cohort(synthetic_profiles(genes, 3, seed), samples, seed, **design)


def tables(cohort):
    """Expression, not as integers so that it is taken as given, and the true proportions."""
    return (
        pd.DataFrame(cohort.expression().T / 7, cohort.genes, cohort.samples),
        pd.DataFrame(cohort.proportions, cohort.samples, cohort.cell_types),
    )


def sheet(cohort):
    return pd.DataFrame(cohort.sample_sheet(), cohort.samples)


def called(estimate, truth):
    """Each type's share of true edges found, and the share of all edges that are false."""
    upper = (slice(None), *np.triu_indices(truth.shape[1], 1))
    is_edge, is_true = np.asarray(estimate)[upper] != 0, truth[upper] != 0
    found = (is_edge & is_true).sum(axis=1) / np.maximum(is_true.sum(axis=1), 1)
    return found, (is_edge & ~is_true).sum() / max(is_edge.sum(), 1)


def with_donors(bulk, proportions):
    """Every sample three times over, and a sheet that says so."""
    donors = np.repeat(bulk.columns, 3)
    names = [f"{donor}_{i % 3}" for i, donor in enumerate(donors)]
    return (
        bulk[donors].set_axis(names, axis=1),
        proportions.loc[donors].set_axis(names),
        pd.DataFrame({"donor": donors}, names),
    )
