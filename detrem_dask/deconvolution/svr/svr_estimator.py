"""Linear ν-SVR on differential genes."""

import numpy as np

from detrem_dask.deconvolution.check_math import r_squared
from detrem_dask.deconvolution.deconvolver import Deconvolver, Estimate, Task
from detrem_dask.deconvolution.svr import svr_math
from detrem_dask.engine.storage import Store, Variable


class Svr(Deconvolver):
    largest_chunk = 32  # Fits are slow, so even a small cohort is worth sharing out.

    def prepare(self, task: Task) -> dict[str, Variable]:
        problem, options = task.problem, task.options
        is_marker = np.ones(len(problem.genes), bool)
        if options.markers is None and options.top_markers is None:
            is_marker = np.isin(np.arange(len(is_marker)), svr_math.choose_genes(problem.profiles))
        return {"is_marker": Variable(("gene",), "Whether fits use it", "bool", values=is_marker)}

    def fit(self, store: Store, signature: np.ndarray, bulk: np.ndarray) -> Estimate:
        markers, sizes = store.read("is_marker"), store.read("cell_size")
        abundance, observed = signature[:, markers] / sizes[:, None], bulk[:, markers]
        weights = svr_math.fit_samples(abundance, observed)
        return Estimate(
            weights / sizes, r_squared(observed, weights @ abundance), len(svr_math.NUS)
        )
