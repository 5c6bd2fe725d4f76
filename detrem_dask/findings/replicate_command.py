"""`replicate`."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from detrem_dask.data.results import open_results
from detrem_dask.engine import Blocks, Job, gather_blocks, open_job
from detrem_dask.engine.storage import Recipe, Store, Variable, of_values
from detrem_dask.errors import InputError
from detrem_dask.findings.enrich_options import RandomSets
from detrem_dask.findings.finding_tables import table_files
from detrem_dask.findings.given_cohort import load_cohort_design
from detrem_dask.findings.listed_modules import ListedModules, strata_by_home
from detrem_dask.findings.module_scoring import (
    Followed,
    follow_genes,
    score_modules,
    scoring_plans,
    shared_genes,
)
from detrem_dask.findings.random_set_math import preservation
from detrem_dask.findings.replicate_options import ReplicateCommand
from detrem_dask.numerics.linear_tests import q_values
from detrem_dask.preparation.covariates import covariate_columns
from detrem_dask.preparation.depth import depth_plans, size_factors

logger = logging.getLogger(__name__)

NAME = "replication.zarr"
# A module is judged by this many of its hubs, so that z does not grow with its size.
_HUBS = 50
_STAND_INS = 80  # Genes of each stratum from which random sets are drawn
_MOST_READ = 20 * _STAND_INS


@dataclass(frozen=True)
class _Home:
    """The modules of one type. Genes are rows of the residuals."""

    modules: np.ndarray  # Their positions among all
    members: list[np.ndarray]  # Hubs first
    signs: list[np.ndarray]
    strata: np.ndarray  # −1 for a gene that the cohort barely has


def replicate(options: ReplicateCommand) -> Store | None:
    folder = open_results(options.folder)
    modules = ListedModules.of(folder)
    if not len(modules):
        raise InputError(f"The network in {folder.name} has no modules to look for.")
    with open_job(options) as job:
        design, normalisation = load_cohort_design(job, options, folder, options.proportions)
        covariates = covariate_columns(design, options.adjust or ())
        genes = shared_genes(modules.network.genes, design.cohort.genes)
        logger.info(f"The cohort has {len(genes[0]):,} of the {len(modules.network.genes):,} genes")
        shape = design.shape(len(genes[0]))
        memory = 12 * shape.samples * _MOST_READ + 8 * _MOST_READ**2 + 40_000_000
        homes = len(set(modules.cell_types))
        plan = Blocks("Preservation", 0, along="type", length=homes, fixed_bytes=memory, most=1)

        def fill(store: Store) -> None:
            factors = size_factors(job, design, normalisation)
            followed = follow_genes(job, design, factors, covariates, genes)
            scores = score_modules(job, modules, followed, shape)
            variables = modules.variables() | _tests(job, modules, followed, plan, options.seed)
            variables["module_score"] = Variable(("sample", "module"), "With SD 1", values=scores)
            store.begin({"sample": design.samples, **modules.labels()}, variables)

        inputs = {
            "network": modules.network.store.content_fingerprint,
            "cohort": design.fingerprint,
        }
        recipe = Recipe.of(
            "replication", options, RandomSets, **inputs, samples=of_values(covariates)
        )
        plans = [*depth_plans(shape)] * (normalisation == "median")
        job.produce(
            recipe.with_settings(normalize=normalisation, adjust=options.adjust),
            NAME,
            [*plans, *scoring_plans(shape, len(modules)), plan],
            fill,
            table_files("module_preservation", "module_scores"),
            _describe,
        )
    return job.result(NAME)


def _tests(
    job: Job, modules: ListedModules, followed: Followed, plan: Blocks, seed: int
) -> dict[str, Variable]:
    is_usable, rows = followed.store.read("spread") > 0, np.full(len(modules.network.genes), -1)
    rows[followed.genes[is_usable]] = np.flatnonzero(is_usable)
    homes, strata = [], strata_by_home(modules.network)
    for name in dict.fromkeys(modules.cell_types):
        own = np.flatnonzero(np.array(modules.cell_types) == name)
        found = [rows[modules.genes[m]] for m in own]
        signs = [np.sign(modules.loadings[m][at >= 0]) for m, at in zip(own, found, strict=True)]
        classes = np.where(is_usable, strata[name][followed.genes], -1)
        homes.append(_Home(own, [at[at >= 0] for at in found], signs, classes))
    inputs = {
        "residuals": followed.store.fingerprint,
        "network": modules.network.store.content_fingerprint,
    }
    recipe = Recipe("preserved", {"seed": seed}, inputs)
    results = gather_blocks(job, recipe, plan, partial(_preserve, followed.store, homes, seed))
    order = np.argsort(np.concatenate([home.modules for home in homes]))
    found, correlation, expected, z, p_value = results[:, order]
    by_module = partial(Variable, ("module",))
    return {
        "genes_found": by_module("Of its genes, in this cohort", "int64", values=found),
        "preservation_correlation": by_module("Mean over its hubs' pairs", values=correlation),
        "preservation_expected": by_module("The same in matched random sets", values=expected),
        "preservation_z": by_module("Their difference over the sets' SD", values=z),
        "preservation_p_value": by_module("One-sided", values=p_value),
        "preservation_q_value": by_module("Benjamini-Hochberg", values=q_values(p_value)),
    }


def _preserve(store: Store, homes: list[_Home], seed: int, block: slice) -> np.ndarray:
    home, generator = homes[block.start], np.random.default_rng([seed, block.start])
    classes = (np.flatnonzero(home.strata == own) for own in range(home.strata.max() + 1))
    chosen = [generator.permutation(genes)[:_STAND_INS] for genes in classes]
    others = np.sort(np.concatenate([np.empty(0, int), *chosen]))
    background, results = store.read("residual", others), []
    background = background @ background.T / background.shape[1]
    at_once = _MOST_READ // _HUBS
    for m, (members, signs) in enumerate(zip(home.members, home.signs, strict=True)):
        if m % at_once == 0:
            read = np.unique(np.concatenate([own[:_HUBS] for own in home.members[m : m + at_once]]))
            residuals = store.read("residual", read)
        hubs = members[:_HUBS]
        own = residuals[np.searchsorted(read, hubs)]
        within, allowed = own @ own.T / own.shape[1], ~np.isin(others, members)
        strata = np.where(allowed, home.strata[others], -1)
        test = preservation(within, signs[:_HUBS], home.strata[hubs], background, strata, generator)
        results.append([len(members), *test])
    return np.array(results).T


def _describe(store: Store) -> None:
    homes, is_kept = store.read("module_cell_type"), store.read("preservation_q_value") < 0.05
    for name in dict.fromkeys(homes):
        own = is_kept[homes == name]
        logger.info(f"{name}: {own.sum()} of {len(own)} modules are preserved at q < 0.05")
