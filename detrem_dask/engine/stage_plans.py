"""The size of a stage's tiles, from its memory, samples and cell types."""

from dataclasses import dataclass

import numpy as np

from detrem_dask.engine.blocks import Tiling
from detrem_dask.engine.job import Job
from detrem_dask.engine.storage.store import Store
from detrem_dask.networks.csnet.csnet_math import product_count, strip_rows
from detrem_dask.networks.csnet.gene_moments import PairSettings

_SIZES = (1024, 768, 512, 384, 256, 128, 64, 32, 16)
# A unit of this many operations takes seconds, so little is lost when a run stops.
_MOST_OPERATIONS = 2e11


@dataclass(frozen=True)
class TileCost:
    """A unit's needs, as a function of its tile's side."""

    bytes_per_gene: float
    bytes_per_pair: float
    fixed_bytes: float
    operations_per_pair: float

    def memory(self, side: int) -> float:
        return self.fixed_bytes + self.bytes_per_gene * side + self.bytes_per_pair * side**2


def regression_cost(
    samples: int, types: int, settings: PairSettings, fits: int = 1, bytes_per_pair: float = 0
) -> TileCost:
    """Of `tile_strips` for `fits` that have `samples` between them."""
    item = np.dtype(settings.precision).itemsize
    products = product_count(types, settings.regression)
    rows = strip_rows(types, settings.regression, max(1, samples // fits))
    factors = 2 * (2 if settings.regression == "wls" else 1) * item * samples
    return TileCost(
        bytes_per_gene=2 * 8 * samples + factors + fits * (products + 3 * types) * rows * item,
        bytes_per_pair=bytes_per_pair,
        fixed_bytes=products * samples * (rows * item + 24),
        operations_per_pair=2 * products * samples,
    )


def plan_tiles(
    job: Job, store: Store, label: str, genes: int, cost: TileCost, asked: int | None, disk: float
) -> Tiling:
    """The store's planned tiling, or else the best that fits. Keep its size as layout["tile"]."""
    side = store.layout.get("tile") or min(genes, asked or _best_side(job, genes, cost))
    tiling = Tiling(genes, side)
    remedy = "" if store.plan else ", or lower --tile-size" if asked else ""
    job.budget(store, label, str(tiling), cost.memory(side), disk, remedy)
    return tiling


def _best_side(job: Job, genes: int, cost: TileCost) -> int:
    # Larger tiles read less for each pair, but there must be enough of them to share out.
    most = 1024 if genes >= 8192 else 512 if genes >= 2048 else 256
    for side in _SIZES:
        is_quick = side <= 256 or cost.operations_per_pair * side**2 <= _MOST_OPERATIONS
        if side <= most and is_quick and cost.memory(side) <= job.runner.capacity.task_bytes:
            return side
    return _SIZES[-1]
