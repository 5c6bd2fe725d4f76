"""`sensitivity`."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detrem_dask.engine.job import Job, open_job
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.fingerprints import Recipe
from detrem_dask.engine.storage.store import MARKER, Store
from detrem_dask.engine.storage.workspace import work_stores
from detrem_dask.errors import InputError
from detrem_dask.networks.csnet.correlate import describe_network
from detrem_dask.networks.network_command import fit_network, network_recipe
from detrem_dask.networks.sensitivity import stability
from detrem_dask.networks.sensitivity.perturbation_math import Scenario
from detrem_dask.networks.sensitivity.sensitivity_options import (
    PerturbationOptions,
    SensitivityCommand,
)
from detrem_dask.preparation.design import Design, check_separable, load_design
from detrem_dask.preparation.normalise import Expression, normalise, request_expression

logger = logging.getLogger(__name__)


def sensitivity(options: SensitivityCommand) -> Store | None:
    with open_job(options) as job:
        design = load_design(job, options)
        request = request_expression(job, design, options)
        as_given = network_recipe(job, request, options)
        for scenario in _scenarios(options):
            for other in _perturbed(design, scenario, options):
                check_separable(other.proportions, other.cell_types, _under(scenario))
        settings = (
            as_given.settings | options.settings(PerturbationOptions) | {"seed": options.seed}
        )
        recipe = Recipe("sensitivity", settings, as_given.inputs)
        store = job.workspace.result(recipe, stability.NAME, (stability.TABLE,))
        if not job.is_done(store):
            _measure(
                job, store, replace(as_given, kind="baseline"), normalise(job, request), options
            )
        if not job.dry_run:
            _describe(job.publish(store, {stability.TABLE: stability.summary_table(store)}))
    return job.result(stability.NAME)


def _scenarios(options: SensitivityCommand) -> list[Scenario]:
    scenarios = [Scenario("gaussian", level) for level in options.gaussian]
    scenarios += [Scenario("dirichlet", level) for level in options.dirichlet]
    return list(dict.fromkeys(scenarios + [Scenario("permuted")] * options.permuted))


def _perturbed(design: Design, scenario: Scenario, options: SensitivityCommand) -> Iterator[Design]:
    """Each replicate. Draws go by the samples' names, not by their order."""
    order = np.argsort(design.samples)
    for replicate in range(options.replicates):
        drawn = scenario.apply(design.proportions[order], options.seed, replicate)
        yield replace(design, proportions=drawn[np.argsort(order)])


def _under(scenario: Scenario) -> str:
    return f"Under {scenario.name}, the cohort"


def _measure(
    job: Job, store: Store, recipe: Recipe, expression: Expression, options: SensitivityCommand
) -> None:
    """Every network has the baseline's genes, size factors and tiles."""
    baseline, scenarios = job.workspace.intermediate(recipe), _scenarios(options)
    samples, types = expression.design.proportions.shape
    shape = samples, types, len(expression.genes)
    asked = baseline.layout.get("tile") or options.tile_size
    tiling = stability.plan_stability(job, store, shape, len(scenarios), options.precision, asked)
    options = options.model_copy(update={"tile_size": tiling.size})
    if not job.is_done(baseline):
        fit_network(job, baseline, expression, options)
    if job.dry_run:
        print(f"Then {len(scenarios) * options.replicates:,} more such networks, one at a time")
        return
    baseline.seal()
    describe_network(baseline)
    tallies: dict[str, list[Store]] = {scenario.name: [] for scenario in scenarios}
    for scenario in scenarios:
        for number, design in enumerate(_perturbed(expression.design, scenario, options), 1):
            logger.info("%s: replicate %d of %d", scenario.name, number, options.replicates)
            try:
                tally = _replicate(job, baseline, replace(expression, design=design), options)
            except InputError as error:
                raise InputError(f"{_under(scenario)} cannot be fitted. {error}") from None
            tallies[scenario.name].append(tally)
    stability.write_stability(job, store, baseline, tallies)


def _replicate(
    job: Job, baseline: Store, expression: Expression, options: SensitivityCommand
) -> Store:
    """Fit one network and keep only its tally, so that disk use does not grow with replicates."""
    settings = {"tile": options.tile_size}
    inputs = {"baseline": baseline.fingerprint, "design": expression.design.fingerprint}
    tally = job.workspace.intermediate(Recipe("tally", settings, {**inputs}))
    if job.runner.is_whole(tally):
        return tally
    other = job.workspace.intermediate(Recipe("perturbed", settings, {**inputs}))
    shared = {each.location for each in work_stores(job.workspace.location).values()}
    shared = shared - {other.location} | {tally.location}
    with _quiet_stages():
        fit_network(job, other, expression, options)
    stability.tally(job, tally, baseline, other)
    for each in work_stores(job.workspace.location).values():
        if each.location not in shared:
            files.remove(each.path(MARKER))
            files.remove(each.location)
    return tally


@contextlib.contextmanager
def _quiet_stages() -> Iterator[None]:
    """What stages say of proportions that were made wrong would read as news of the user's."""
    own = logging.getLogger("detrem_dask")
    level = own.level
    own.setLevel(logging.ERROR)
    try:
        yield
    finally:
        own.setLevel(level)


def _describe(store: Store) -> None:
    types = store.labels("cell_type")
    for name, kept in zip(store.labels("scenario"), store.read("kept").mean(axis=1), strict=True):
        shares = ("no edges" if np.isnan(share) else f"{share:.0%}" for share in kept)
        text = ", ".join(map(" ".join, zip(types, shares, strict=True)))
        logger.info("Edges kept under %s: %s", name, text)
