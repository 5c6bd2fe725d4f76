"""CSNet: dense estimates by regression, thresholded at a λ that is given or searched for."""

import logging
from functools import partial
from typing import Any

import numpy as np

from detrem_dask.data.network import STEP
from detrem_dask.engine import Job, Stage, StagePlan
from detrem_dask.engine.storage import Store, of_values
from detrem_dask.networks.csnet import correlate, halves
from detrem_dask.networks.csnet.gene_moments import Moments, PairSettings, fit_genes, moment_plan
from detrem_dask.networks.csnet.search import search_errors, search_plan
from detrem_dask.networks.network_estimator import NetworkEstimator
from detrem_dask.networks.tile_writer import write_network
from detrem_dask.numerics import scad
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)


class CSNet(NetworkEstimator):
    def __init__(self, job: Job, design: Design, options: Any) -> None:
        super().__init__(job, design, options)
        self._validation, self._halves = None, None
        self.inputs = dict.fromkeys(("split", "validation_bulk", "validation_proportions"))
        if options.threshold is None and options.validation_bulk:
            self._validation = halves.validation_design(job, design, options)
            self.inputs["validation_bulk"] = self._validation.cohort.content
            self.inputs["validation_proportions"] = self._validation.fingerprint
        elif options.threshold is None:
            self._halves = halves.split_proportions(design, options)
            self.inputs["split"] = of_values(self._halves)

    @property
    def settings(self) -> PairSettings:
        options = self.options
        return PairSettings(options.regression, options.out_of_range, options.precision)

    def plans(self, shape: Shape) -> list[StagePlan]:
        options, settings = self.options, self.settings
        last = correlate.correlation_plan(shape, len(self.written), settings, options)
        if options.threshold is not None:
            return [moment_plan(shape, 1), last]
        search = search_plan(shape, settings, options.tile_size, options.splits)
        return [moment_plan(shape, 1 + 2 * options.splits), search, last]

    def fit(self, store: Store, expression: Expression) -> None:
        # Made first, so that a network that cannot fit is refused before the search.
        stage, written = Stage(self.job, store, self.plans(expression.shape)[-1]), self.written
        whole, errors = self._moments(expression), None
        if self.options.threshold is None:
            fits = self._compared(expression, whole)
            errors = search_errors(self.job, fits, self.settings, self.options.tile_size)[written]
        chosen = self.options.threshold if errors is None else scad.best_thresholds(errors)
        thresholds = np.full(len(written), chosen)
        variables = correlate.moment_variables(whole, written)
        variables |= correlate.threshold_variables(thresholds, errors)
        by_place = dict(enumerate(zip(written, thresholds, strict=True)))
        donors = self.design.donor_numbers if self.design.donors else None
        edges_of = partial(correlate.correlate_tile, whole, self.settings, by_place, donors)
        contents = self.contents(expression, correlate.VALUES, variables)
        write_network(stage, contents, edges_of, partial(correlate.count_clipped, thresholds))

    def describe(self, store: Store) -> None:
        super().describe(store)
        counts = np.sum([record["clipped"] for record in store.results(STEP)], axis=0)
        types = zip(store.labels("cell_type"), counts.tolist(), strict=True)
        if counts.any() and not isinstance(self, Pearson):
            logger.warning(
                "Some edges are estimates outside [−1, 1] that were clipped to ±1: "
                f"{', '.join(f'{count:,} in {name}' for name, count in types if count)}. Their "
                "strength is not a measurement, and --out-of-range zero leaves them out."
            )

    def _compared(self, expression: Expression, whole: Moments) -> list[Moments]:
        if self._halves is not None:
            return fit_genes(self.job, expression.store, self._halves, self.settings.regression)
        assert self._validation is not None
        asked = self.options.normalize
        other = halves.validation_expression(self.job, expression, self._validation, asked)
        return [whole, self._moments(other)]

    def _moments(self, expression: Expression) -> Moments:
        proportions = expression.design.proportions[None]
        return fit_genes(self.job, expression.store, proportions, self.settings.regression)[0]


class Pearson(CSNet):
    """With one type, the ordinary regression gives Pearson's correlation."""

    @property
    def settings(self) -> PairSettings:
        return PairSettings(
            "ols", "clip", self.options.precision
        )  # Only rounding leaves the range.
