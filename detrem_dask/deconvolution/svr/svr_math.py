"""The CIBERSORT procedure (Newman et al. 2015): differential genes, and linear ν-SVR."""

import numpy as np

from detrem_dask.deconvolution.robust.robust_math import as_shares
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.deconvolution.svr.nu_svr_math import fit_nu_svr

NUS = (0.25, 0.5, 0.75)
_GENES_PER_TYPE = range(50, 201)
_FALSE_DISCOVERIES = 0.3
_PSEUDOCOUNT = 1e-6  # One count per million


def choose_genes(profiles: Profiles) -> np.ndarray:
    """Positions of each type's top genes, as many as give the lowest condition number."""
    ranks = np.min([_ranks(profiles, k) for k in range(len(profiles.abundance))], axis=0)
    candidates = np.flatnonzero(ranks < _GENES_PER_TYPE[-1])
    if len(candidates) < max(2, len(profiles.abundance)):
        return np.arange(len(ranks))
    sets = (candidates[ranks[candidates] < count] for count in _GENES_PER_TYPE)
    return min(sets, key=lambda genes: np.linalg.cond(profiles.abundance[:, genes]))


def _ranks(profiles: Profiles, own: int) -> np.ndarray:
    """By falling fold change over the other types; infinite unless the gene is differential."""
    from scipy import stats  # Slow to import, and no other method needs it

    mean, variance, subjects = profiles.abundance, profiles.variance, profiles.subjects
    ranks = np.full(mean.shape[1], np.inf)
    others = np.arange(len(mean)) != own
    if not others.any():
        return ranks
    counts = subjects[others]
    rest = counts @ mean[others] / counts.sum()
    is_higher = mean[own] > rest
    if min(subjects[own], counts.sum()) > 1:
        squares = (counts - 1) @ variance[others] + counts @ (mean[others] - rest) ** 2
        with np.errstate(invalid="ignore", divide="ignore"):
            test = stats.ttest_ind_from_stats(
                mean[own],
                np.sqrt(variance[own]),
                subjects[own],
                rest,
                np.sqrt(squares / (counts.sum() - 1)),
                counts.sum(),
                equal_var=False,
            )
        q_values = stats.false_discovery_control(np.nan_to_num(test.pvalue, nan=1))
        significant = is_higher & (q_values < _FALSE_DISCOVERIES)
        # With few subjects the test has no power, and would leave the type without genes.
        if significant.sum() >= _GENES_PER_TYPE[0]:
            is_higher = significant
    genes = np.flatnonzero(is_higher)
    change = (mean[own, genes] + _PSEUDOCOUNT) / (rest[genes] + _PSEUDOCOUNT)
    ranks[genes[np.argsort(-change, kind="stable")]] = np.arange(len(genes))
    return ranks


def fit_samples(signature: np.ndarray, bulk: np.ndarray) -> np.ndarray:
    """Weights (sample, cell_type) that sum to 1, or are all 0 for a sample with no fit."""
    weights = np.zeros((len(bulk), len(signature)))
    design = _standardised(signature)
    for sample in np.flatnonzero(np.ptp(bulk, axis=1) * np.ptp(signature) > 0):
        y, least = _standardised(bulk[sample]), np.inf
        for nu in NUS:
            found = np.maximum(fit_nu_svr(design, y, nu), 0)
            shares = as_shares(found)
            error = float(np.linalg.norm(shares @ design - y))
            if found.any() and error < least:
                weights[sample], least = shares, error
    return weights


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std(ddof=1) or 1)
