"""`sensitivity`."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detrem_dask.engine import Job, Stage, Tiles, open_job
from detrem_dask.engine.storage import Recipe, Store
from detrem_dask.errors import InputError
from detrem_dask.logs import quiet_below
from detrem_dask.networks.calibrated.panel import MismatchedProportionsError
from detrem_dask.networks.network_command import network_recipe
from detrem_dask.networks.network_estimator import NetworkEstimator, describe_network
from detrem_dask.networks.sensitivity import stability
from detrem_dask.networks.sensitivity.perturbation_math import Scenario
from detrem_dask.networks.sensitivity.sensitivity_options import (
    PerturbationOptions,
    SensitivityCommand,
)
from detrem_dask.preparation.design import Design, check_separable, load_design
from detrem_dask.preparation.normalise import Expression, normalise, select_expression

logger = logging.getLogger(__name__)


def sensitivity(options: SensitivityCommand) -> Store | None:
    with open_job(options) as job:
        design = load_design(job, options)
        selection = select_expression(design, options)
        estimator: NetworkEstimator = options.entry.load()(job, design, options)
        as_given, scenarios = network_recipe(selection, estimator), _scenarios(options)
        for scenario in scenarios:
            for other in _perturbed(design, scenario, options):
                check_separable(other.proportions, other.cell_types, _under(scenario))
        logger.info(
            f"Fitting {len(scenarios) * options.replicates:,} more networks after the first"
        )
        recipe = as_given.with_settings(**options.settings(PerturbationOptions))
        last = stability.stability_plan(selection.shape, len(scenarios), options)
        fits = estimator.plans(selection.shape)
        # A replicate's work lies beside the baseline's until it is tallied.
        last = replace(last, disk=last.disk + sum(plan.disk for plan in fits))
        baseline = replace(as_given, kind="baseline")
        job.produce(
            replace(recipe, kind="sensitivity"),
            stability.NAME,
            [*selection.plans(), *fits, last],
            lambda store: _measure(job, store, baseline, normalise(job, selection), options),
            {"sensitivity.tsv": stability.summary_table},
            _describe,
        )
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
    plan = stability.stability_plan(expression.shape, len(scenarios), options)
    if baseline.has_begun:
        plan = replace(plan, side=baseline.plan.layout["tile"])
    stage = Stage(job, store, plan)
    options = options.model_copy(update={"tile_size": stage.size})
    if not job.runner.is_whole(baseline):
        fit_network(job, baseline, expression, options)
    job.workspace.rest_on(baseline)
    baseline.seal()
    describe_network(baseline)
    tallies: dict[str, list[Store]] = {scenario.name: [] for scenario in scenarios}
    for scenario in scenarios:
        for number, design in enumerate(_perturbed(expression.design, scenario, options), 1):
            logger.info("%s: replicate %d of %d", scenario.name, number, options.replicates)
            try:
                tally = _replicate(
                    job,
                    baseline,
                    replace(plan, side=stage.size, disk=0),
                    replace(expression, design=design),
                    options,
                )
            except InputError as error:
                raise InputError(f"{_under(scenario)} cannot be fitted. {error}") from None
            tallies[scenario.name].append(tally)
    stability.write_stability(stage, baseline, tallies)


def fit_network(
    job: Job, store: Store, expression: Expression, options: SensitivityCommand
) -> None:
    options.entry.load()(job, expression.design, options).fit(store, expression)


def _replicate(
    job: Job, baseline: Store, plan: Tiles, expression: Expression, options: SensitivityCommand
) -> Store:
    """Fit one network and keep only its tally, so that disk use does not grow with replicates."""
    settings = {"tile": options.tile_size}
    inputs = {"baseline": baseline.fingerprint, "design": expression.design.fingerprint}
    tally = job.workspace.intermediate(Recipe("tally", settings, inputs))
    with job.workspace.transient():
        other = job.workspace.intermediate(Recipe("perturbed", settings, inputs))
        if not job.runner.is_whole(tally):
            # What stages say of proportions that were made wrong would read as news of the user's.
            try:
                with quiet_below(logging.ERROR):
                    fit_network(job, other, expression, options)
            except MismatchedProportionsError:  # `network` would refuse them, and give no edge.
                stability.tally(Stage(job, tally, plan), baseline, None)
            else:
                stability.tally(Stage(job, tally, plan), baseline, other)
    return tally


def _describe(store: Store) -> None:
    types = store.labels("cell_type")
    for name, kept in zip(store.labels("scenario"), store.read("kept").mean(axis=1), strict=True):
        shares = ("no edges" if np.isnan(share) else f"{share:.0%}" for share in kept)
        text = ", ".join(map(" ".join, zip(types, shares, strict=True)))
        logger.info("Edges kept under %s: %s", name, text)
