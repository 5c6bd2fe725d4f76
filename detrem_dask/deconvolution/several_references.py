"""One result from the fits to several references, whose genes and types may differ."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, permutations, product

import numpy as np

from detrem_dask.deconvolution import ensemble_math
from detrem_dask.deconvolution.deconvolver import BY_TYPE, Task
from detrem_dask.deconvolution.fits import (
    CONVERGED,
    NOT_CONVERGED,
    NOT_FITTED,
    RESULTS,
    cohort_checks,
    profile_variable,
)
from detrem_dask.deconvolution.problem import Problem
from detrem_dask.deconvolution.robust.robust_math import as_shares
from detrem_dask.engine import Blocks, Stage
from detrem_dask.engine.storage import Store, Variable
from detrem_dask.errors import InputError, some

logger = logging.getLogger(__name__)

# Of `likeness`. Between real references, one type mostly has 0.4 to 0.9, and unrelated ones 0.1.
_SAME_CELLS = 0.3
_BY_SAMPLE = ("r_squared", "fit_score", "unexplained_share")
_BY_TYPE = (
    "verdict",
    "detection_limit",
    "held_out_rmse",
    "held_out_mean_error",
    "held_out_pearson",
)


def require_comparable(problems: Sequence[Problem]) -> None:
    """Refuse references with no type in common, and two names for the same cells."""
    for (n, one), (m, other) in permutations(enumerate(problems, 1), 2):
        ours, theirs = one.types.names, other.types.names
        if not (common := [name for name in ours if name in theirs]):
            raise InputError(
                f"References {n} and {m} have no cell type in common: one has {some(ours, 64)}, "
                f"the other {some(theirs, 64)}. Name them alike with --merge-types NEW=OLD|OLD, "
                "or give only one --reference."
            )
        if extra := [name for name in ours if name not in common]:
            logger.warning(
                f"Reference {m} lacks {some(extra, 64)} of reference {n}. If it has those cells "
                "under other names, join them with --merge-types."
            )
        places = _places(one.coverage.genes, other.coverage.genes)
        if not (places >= 0).any():
            continue
        own, others = (
            one.coverage.abundance[:, places >= 0],
            other.coverage.abundance[:, places[places >= 0]],
        )
        for a, b in product(*(sorted({*names} - {*common}) for names in (ours, theirs))):
            sides = own[_places([a, *common], ours)], others[_places([b, *common], theirs)]
            if ensemble_math.likeness(*sides) > _SAME_CELLS:
                raise InputError(
                    f"{a!r} of reference {n} and {b!r} of reference {m} have the same markers, "
                    "so their cells would be counted twice. Join them, with any other subtypes, "
                    f"by --merge-types '{a}={a}|{b}'."
                )


def joining_plan(tasks: Sequence[Task]) -> Blocks:
    types = sum(len(task.problem.types.names) for task in tasks)
    genes = max(len(task.problem.coverage.genes) for task in tasks)
    size = 8 * types * (10 * len(tasks[0].cohort.samples) + 3 * genes)
    return Blocks("Joining references", size, fixed_bytes=2 * size)


def join_fits(tasks: Sequence[Task], fits: Sequence[Store], store: Store) -> None:
    """What belongs to genes, or to one type, is that of the best reference that has it."""
    for fit in fits:
        fit.seal()
    types = list(dict.fromkeys(chain(*(fit.labels("cell_type") for fit in fits))))
    scores = np.array([np.median(np.nan_to_num(fit.read("fit_score"))) for fit in fits])
    own_rna = _stacked(fits, "rna_fraction", types)
    weights = ensemble_math.reference_weights(scores, own_rna)
    ranked = [fits[n] for n in np.argsort(-weights, kind="stable")]
    results, rna_per_cell = _joined_samples(fits, types, weights)
    variables = {name: _like(fits[0], name, values) for name, values in results.items()}
    for name in filter(fits[0].__contains__, _BY_TYPE):
        best: dict[str, object] = {}
        for fit in reversed(ranked):
            best |= zip(fit.labels("cell_type"), fit.read(name), strict=True)
        variables[name] = _like(fits[0], name, [best[cell_type] for cell_type in types])

    genes, covered = ranked[0].labels("gene"), ranked[0].labels("reference_gene")
    profile, sizes = _joined_profile(ranked, types), np.ones(len(types))
    if rna_per_cell is not None:
        sizes = rna_per_cell * ranked[0].read("cell_size").mean() / rna_per_cell.mean()
    signature = profile[:, _places(genes, covered)] * sizes[:, None]
    by_gene = {"signature": signature, "gene_bias": ranked[0].read("gene_bias")}
    for name, values in (by_gene | {"cell_size": sizes, "rna_per_cell": sizes}).items():
        variables[name] = _like(fits[0], name, values)
    variables |= {
        "reference_profile": profile_variable(profile),
        "reference_weight": Variable(("reference",), "In the joined fractions", values=weights),
        "reference_fit_score": Variable(("reference",), "The median sample's", values=scores),
        "reference_rna_fraction": Variable(
            ("reference", *BY_TYPE), "By each reference alone; NaN if it lacks it", values=own_rna
        ),
    }
    labels = {"sample": tasks[0].cohort.samples, "cell_type": types, "gene": genes}
    labels |= {"reference_gene": covered, "reference": [str(n + 1) for n in range(len(fits))]}
    attributes = ranked[0].plan.attributes | {
        "cell_fractions_are_rna_fractions": rna_per_cell is None
    }
    Stage(tasks[0].job, store, joining_plan(tasks)).begin(labels, variables, attributes)


def _joined_samples(
    fits: Sequence[Store], types: list[str], weights: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The results by sample, and the types' relative RNA per cell if each has a known size."""
    has_sizes = np.array([not f.plan.attributes["cell_fractions_are_rna_fractions"] for f in fits])
    sizes = _stacked(fits, "rna_per_cell", types)[has_sizes, None]
    rna_per_cell = None
    if np.isfinite(sizes).any(axis=(0, 1)).all():
        sizes /= np.nansum(sizes, axis=2, keepdims=True)
        rna_per_cell = ensemble_math.joined(sizes, weights[has_sizes])[0][0]
    results = {}
    for name in ("cell_fraction", "rna_fraction"):
        source = "rna_fraction" if rna_per_cell is None else name
        fractions = _stacked(fits, source, types)
        scale = np.ones_like(fractions)
        if name == "cell_fraction" and rna_per_cell is not None:  # Others borrow the sizes.
            totals = np.nansum(fractions[~has_sizes] / rna_per_cell, axis=2, keepdims=True)
            scale[~has_sizes] = 1 / (rna_per_cell * np.where(totals > 0, totals, 1))
        results[name], covered = ensemble_math.joined(fractions * scale, weights)
        for end in ("lower", "upper") if f"{name}_lower" in fits[0] else ():
            ends = _stacked(fits, f"{source}_{end}", types)
            gap = ensemble_math.weighted_mean(
                (ends - fractions) * scale * covered[..., None], weights
            )
            results[f"{name}_{end}"] = np.clip(results[name] + gap, 0, 1)
    for name in filter(fits[0].__contains__, _BY_SAMPLE):
        results[name] = ensemble_math.weighted_mean(np.stack([f.read(name) for f in fits]), weights)
    status = np.stack([fit.read("status") for fit in fits])
    outcomes = [(status == NOT_FITTED).all(axis=0), (status == NOT_CONVERGED).any(axis=0)]
    results["status"] = np.select(outcomes, [NOT_FITTED, NOT_CONVERGED], CONVERGED).astype(object)
    results["iterations"] = np.max([fit.read("iterations") for fit in fits], axis=0)
    return results | cohort_checks(results), rna_per_cell


def _joined_profile(ranked: Sequence[Store], types: list[str]) -> np.ndarray:
    """Over the best reference's genes and on its platform."""
    genes, names = ranked[0].labels("reference_gene"), ranked[0].labels("cell_type")
    best = ranked[0].read("reference_profile")
    rows = dict(zip(names, best, strict=True))
    for fit in ranked[1:]:
        own_names, places = fit.labels("cell_type"), _places(genes, fit.labels("reference_gene"))
        own = np.where(places >= 0, fit.read("reference_profile")[:, places], np.nan)
        common = [name for name in names if name in own_names]
        there, here = own[_places(common, own_names)], best[_places(common, names)]
        for name, row in zip(own_names, own, strict=True):
            if name not in rows:
                borrowed = as_shares(ensemble_math.borrowed_profile(row, there, here))
                rows[name] = borrowed * best.sum(axis=1).mean()
    return np.stack([rows[name] for name in types])


def _stacked(fits: Sequence[Store], name: str, types: list[str]) -> np.ndarray:
    """An array of each fit, with its last axis over all `types`."""
    places = (_places(types, fit.labels("cell_type")) for fit in fits)
    pairs = zip(fits, places, strict=True)
    return np.stack([np.where(own >= 0, fit.read(name)[..., own], np.nan) for fit, own in pairs])


def _like(fit: Store, name: str, values: object) -> Variable:
    grid = fit.grid(name)
    return replace(RESULTS.get(name) or Variable(grid.dims, grid.description), values=values)


def _places(wanted: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {name: position for position, name in enumerate(among)}
    return np.array([place.get(name, -1) for name in wanted], int)
