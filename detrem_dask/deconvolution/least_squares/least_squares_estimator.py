"""NNLS, MuSiC, DeTREM and SCDC: one weighted fit, with each method's own settings."""

import itertools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from detrem_dask.data.cell_types import CellTypes, sum_genes
from detrem_dask.deconvolution.deconvolver import (
    BY_TYPE,
    Estimate,
    Estimator,
    Request,
    penalty_variable,
)
from detrem_dask.deconvolution.least_squares import music_math, scdc_math
from detrem_dask.deconvolution.signature_math import Profiles
from detrem_dask.engine.storage.store import Store, Variable


class LeastSquares(Estimator):
    results: ClassVar = {
        "nominal_variance": Variable(BY_TYPE, "The authors' variance, which ignores platform bias")
    }

    def __init__(self, **model: Any) -> None:
        self._model = model

    def prepare(self, request: Request) -> dict[str, Variable]:
        profiles = request.problem.profiles
        return {
            "signature_variance": Variable(
                ("cell_type", "gene"),
                "The signature's variance between subjects",
                values=profiles.variance * profiles.cell_size[:, None] ** 2,
                compressed=False,
            )
        }

    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        variant = store.plan["settings"]["variant"]
        model = music_math.Model(
            *(signature, store.read("signature_variance"), store.read("gene_penalty")),
            centred=variant in ("c", "cn"),
            normalised=variant in ("n", "cn"),
            **self._model,
        )
        fit = music_math.fit_samples(model, bulk)
        return Estimate(
            *(fit.coefficients, fit.r_squared, fit.iterations, fit.converged),
            own={"nominal_variance": fit.nominal_variance},
            weights=lambda: fit.weights,
        )


class Detrem(LeastSquares):
    def prepare(self, request: Request) -> dict[str, Variable]:
        problem, earlier = request.problem, request.earlier
        if earlier is None:
            penalty = music_math.detrem_penalty(problem.bulk_totals, problem.reference_totals)
        else:
            penalty = earlier.read("gene_penalty")[problem.positions_in(earlier)]
        return super().prepare(request) | {"gene_penalty": penalty_variable(penalty)}


class Scdc(LeastSquares):
    def __init__(self) -> None:
        super().__init__(tolerance=scdc_math.TOLERANCE, keeps_zeros=True)

    def profiles(self, types: CellTypes, groups: np.ndarray, usual: Profiles) -> Profiles:
        cells = types.by_subject("cells")
        seen = (types.membership @ types.stored_totals).any(axis=0)
        has_cells = "sum_of_squares" in types.reference.plan["arrays"]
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
