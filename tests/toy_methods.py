"""A method of each kind, added from this one module as the architecture page describes."""

from functools import partial

import numpy as np
from pydantic import Field

from detrem_dask.data.network import make_edges
from detrem_dask.deconvolution.deconvolve_options import DECONVOLUTION_METHODS
from detrem_dask.deconvolution.deconvolver import Deconvolver, Estimate
from detrem_dask.engine import Stage, Tiles
from detrem_dask.networks.network_estimator import NetworkEstimator
from detrem_dask.networks.network_options import NETWORK_METHODS
from detrem_dask.networks.tile_writer import write_network
from detrem_dask.options import Options
from detrem_dask.registry import Method


class RidgeOptions(Options):
    """The ridge toy"""

    ridge: float = Field(0.01, ge=0, description="Added to the normal equations' diagonal.")


class Ridge(Deconvolver):
    def fit(self, store, signature, bulk):
        gram = signature @ signature.T
        gram += self.options.ridge * np.diag(np.diag(gram))
        cells = np.linalg.solve(gram, signature @ bulk.T).T.clip(0)
        return Estimate(cells, np.zeros(len(bulk)), 1)


class CutOptions(Options):
    """The cut toy"""

    cut: float = Field(0.3, gt=0, description="The least correlation of an edge.")


class Cut(NetworkEstimator):
    def plans(self, shape):
        return [Tiles("Cutting", 0, genes=shape.genes, pair_bytes=32, side=self.options.tile_size)]

    def fit(self, store, expression):
        stage = Stage(self.job, store, *self.plans(expression.shape))
        edges_of = partial(strong_pairs, expression.store, len(self.written), self.options.cut)
        write_network(stage, self.contents(expression, {"correlation": "Pearson's"}, {}), edges_of)


def strong_pairs(expression, types, cut, dtype, tile):
    left, right = (expression.read("expression", genes) for genes in (tile.rows, tile.columns))
    r = np.corrcoef(left, right)[: len(left), len(left) :]
    i, j = np.nonzero(np.triu(abs(r) > cut, 1 + tile.rows.start - tile.columns.start))
    a, b = i + tile.rows.start, j + tile.columns.start
    return [make_edges(dtype, k, a, b, r[i, j]) for k in range(types)]


def register():
    DECONVOLUTION_METHODS.register(
        Method("ridge", Ridge, "A ridge of {ridge} {Toy}.", {"Toy": "On toys."}, RidgeOptions)
    )
    NETWORK_METHODS.register(Method("cut", Cut, "Pairs were cut at {cut}.", options=CutOptions))


def unregister():
    DECONVOLUTION_METHODS.pop("ridge")
    NETWORK_METHODS.pop("cut")
