"""NNLS, MuSiC, DeTREM and SCDC: one weighted fit, with each method's own settings."""

import itertools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.deconvolution.deconvolver import (
    BY_TYPE,
    Deconvolver,
    Estimate,
    Task,
    penalty_variable,
)
from detrem_dask.deconvolution.least_squares import music_math, scdc_math
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine.storage import Store, Variable


class Music(Deconvolver):
    results: ClassVar = {
        "nominal_variance": Variable(BY_TYPE, "The authors' variance, which ignores platform bias")
    }

    _model: ClassVar[dict[str, Any]] = {}

    def prepare(self, task: Task) -> dict[str, Variable]:
        profiles = task.problem.profiles
        weights = Variable(("sample", "gene"), "Weight in the last fit; NaN if left out")
        return ({"gene_weight": weights} if self.options.gene_weights else {}) | {
            "signature_variance": Variable(
                ("cell_type", "gene"),
                "The signature's variance between subjects",
                values=profiles.variance * profiles.cell_size[:, None] ** 2,
                compressed=False,
            )
        }

    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        variant = getattr(self.options, "variant", "plain")
        model = music_math.Model(
            signature,
            store.read("signature_variance"),
            store.read("gene_penalty"),
            centred=variant in ("c", "cn"),
            normalised=variant in ("n", "cn"),
            **self._model,
        )
        fit = music_math.fit_samples(model, bulk)
        own = {"nominal_variance": fit.nominal_variance}
        if self.options.gene_weights:
            own["gene_weight"] = np.where(fit.weights > 0, fit.weights, np.nan)
        return Estimate(fit.coefficients, fit.r_squared, fit.iterations, fit.converged, own)


class Nnls(Music):
    _model: ClassVar = {"reweighted": False}


class Detrem(Music):
    reuses = "penalty"

    def prepare(self, task: Task) -> dict[str, Variable]:
        problem, earlier = task.problem, task.earlier
        if earlier is None:
            penalty = music_math.detrem_penalty(problem.bulk_totals, problem.reference_totals)
        else:
            penalty = earlier.read("gene_penalty")[problem.positions_in(earlier)]
        return super().prepare(task) | {"gene_penalty": penalty_variable(penalty)}


class Scdc(Music):
    _model: ClassVar = {"tolerance": scdc_math.TOLERANCE, "keeps_zeros": True}

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        cells = types.by_subject("cells")
        seen = (types.membership @ types.stored_totals).any(axis=0)
        has_cells = "sum_of_squares" in types.reference
        squares = types.each("sum_of_squares") if has_cells else itertools.repeat(None)
        abundance = np.zeros((len(types.names), len(seen)))
        abundance[:, seen] = scdc_math.tempered_abundance(
            (total[:, seen], None if square is None else square[:, seen], count)
            for total, square, count in zip(types.each("total"), squares, cells, strict=False)
        )
        return replace(
            usual,
            abundance=sum_genes(abundance, groups, usual.abundance.shape[1]),
            variance=usual.variance * (usual.subjects > 1)[:, None],
            cell_size=usual.cell_size * usual.subjects / cells.any(axis=1).sum(),
        )
