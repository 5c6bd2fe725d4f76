"""Covariates in a gene's mean model, where they multiply expression: E x = exp(Cγ) · Pμ."""

import numpy as np

from detrem_dask.numerics.moments import is_constant, present_types
from detrem_dask.numerics.nnls import solve_nonnegative
from detrem_dask.numerics.residuals import gene_batches, row_products

_MOST_ROUNDS = 20
_TOLERANCE = 1e-3  # On the log scale, in any sample
_MOST_LOG_EFFECT = 6.0  # Reached only if a gene is absent from a whole batch
# Noise is taken as proportional to the mean plus this share of the gene's average.
_NOISE_FLOOR = 0.1
_MOST_RESIDUAL = 4.0
_MOST_SLOPES = 2**20  # Values of the genes' Jacobians that are held at once, unless one has more


def centred_basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the variation in `columns` (sample, any)."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    centred = varying - varying.mean(axis=0)
    basis, sizes, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), full_matrices=False)
    return basis[:, sizes > 1e-6]


def explained_shares(columns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of each direction of `columns` that `others` explain, largest first."""
    overlap = centred_basis(columns).T @ centred_basis(others)
    return np.linalg.svd(overlap, compute_uv=False) ** 2 if overlap.size else np.zeros(1)


def remove_effects(expression: np.ndarray, proportions: np.ndarray, covariates: np.ndarray) -> None:
    """Divide each row of `expression` (gene, sample) by its fitted exp(Cγ), in place.

    `covariates` is a `centred_basis`, so the result is at the cohort's average covariates.
    """
    p = proportions[:, present_types(proportions)]
    products = row_products(p)
    for batch in gene_batches(expression):
        varying = batch.start + np.flatnonzero(~is_constant(expression[batch]))
        step = max(1, _MOST_SLOPES // (p.size + covariates.size))
        for genes in (varying[start : start + step] for start in range(0, len(varying), step)):
            x = expression[genes]
            scaled = x / x.mean(axis=1, keepdims=True)
            expression[genes] = x * np.exp(-_log_effects(scaled, p, products, covariates))


def _log_effects(x: np.ndarray, p: np.ndarray, products: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Cγ by Gauss-Newton steps in μ and γ together, so that γ takes nothing from the types."""
    types = p.shape[1]
    effects, weights = np.zeros_like(x), np.ones_like(x)
    design = np.vstack([p.T / np.linalg.norm(p, axis=0)[:, None], c.T])
    active = np.arange(len(x))
    for _ in range(_MOST_ROUNDS):
        adjusted, own = x[active] * np.exp(-effects[active]), weights[active]
        gram = (own @ products).reshape(-1, types, types)
        fitted = solve_nonnegative(gram, (own * adjusted) @ p) @ p.T
        level = fitted.mean(axis=1, keepdims=True)
        inverse_sd = 1 / (fitted + _NOISE_FLOOR * level)
        residuals = (adjusted - fitted) * inverse_sd
        weights[active] = inverse_sd**2 * _MOST_RESIDUAL / np.maximum(residuals, _MOST_RESIDUAL)
        slopes = design * inverse_sd[:, None]
        slopes[:, :types] *= level[:, None]
        slopes[:, types:] *= fitted[:, None]
        normal = slopes @ slopes.transpose(0, 2, 1) + 1e-8 * np.eye(len(design))
        solved = np.linalg.solve(normal, slopes @ np.minimum(residuals, _MOST_RESIDUAL)[..., None])
        step = solved[:, types:, 0] @ c.T
        size = np.abs(step).max(axis=1)
        step /= np.maximum(size, 1)[:, None]
        effects[active] = np.clip(effects[active] + step, -_MOST_LOG_EFFECT, _MOST_LOG_EFFECT)
        active = active[size > _TOLERANCE]
        if not len(active):
            break
    return effects
