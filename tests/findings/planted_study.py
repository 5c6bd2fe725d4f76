"""A cohort with one module in each type and one in the tissue, and its network as a Dataset."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

TYPES, SIZE = ["t0", "t1", "t2"], 15
HOMES = [*TYPES, "tissue-wide"]


@dataclass
class Planted:
    bulk: pd.DataFrame
    proportions: pd.DataFrame
    sheet: pd.DataFrame
    scores: np.ndarray
    means: np.ndarray

    @property
    def fit(self):
        return xr.Dataset({"rna_fraction": xr.DataArray(self.proportions)})

    @property
    def network(self):
        genes = list(self.bulk.index)
        loading = np.zeros((4, len(genes)))
        for m in range(4):
            loading[m, members(m)] = 0.85
        return xr.Dataset(
            {
                "correlation": (
                    ("cell_type", "gene_a", "gene_b"),
                    loading[:3, :, None] * loading[:3, None],
                ),
                "mean": (("cell_type", "gene"), self.means),
                "module_loading": (("module", "gene"), loading),
                "module_score": (("sample", "module"), self.scores),
                "module_cell_type": ("module", HOMES),
                "module_confidence": ("module", np.ones(4)),
                "given_proportion": (("sample", "fitted_type"), self.proportions.to_numpy()),
            },
            {
                "cell_type": TYPES,
                "fitted_type": TYPES,
                "module": [1, 2, 3, 4],
                "sample": list(self.bulk),
            }
            | dict.fromkeys(("gene", "gene_a", "gene_b"), genes),
        )


def members(module):
    return np.arange(module * SIZE, (module + 1) * SIZE)


def planted(seed=0, samples=200, genes=400, cases=None, shift=0.0, changed=(), confounding=0.0):
    """Cases move the second module by `shift`, and double the genes `changed` in the third type.

    A hidden factor moves every gene, and follows the cases by `confounding`.
    """
    fixed, own = np.random.default_rng(0), np.random.default_rng([1, seed])
    means = fixed.lognormal(5, 0.8, genes) * fixed.lognormal(0, 1, (3, genes))
    is_case = own.permutation(samples) < (cases or samples // 2)
    scores, batch = own.normal(size=(samples, 4)), own.integers(3, size=samples)
    scores[:, 1] += shift * is_case
    scores[:, 3] = 0.4 * scores[:, 3] + 1.5 * (batch == 2)
    logs = own.normal(0, 0.3, (samples, 3, genes))
    for k in range(3):
        means[k, members(k)] = 3 * means[:, members(k)].max(axis=0)
        logs[:, k, members(k)] = 0.5 * logs[:, k, members(k)] + 0.26 * scores[:, [k]]
    logs[:, :, members(3)] += 0.4 * scores[:, None, [3]]
    means[2, changed] = 2 * means[:2, changed].max(axis=0)
    logs[:, 2, changed] += np.log(2) * is_case[:, None]
    hidden = own.normal(size=samples) + confounding * is_case
    logs += hidden[:, None, None] * fixed.normal(0, 0.12, genes)
    proportions = own.dirichlet([6, 4, 3], samples)
    names = pd.Index([f"s{i}" for i in range(samples)], name="sample")
    bulk = np.einsum("sk,skg->gs", proportions, means * np.exp(logs))
    columns = {
        "group": np.where(is_case, "case", "control"),
        "batch": np.array(["a", "b", "c"])[batch],
        "age": own.uniform(20, 90, samples),
    }
    return Planted(
        pd.DataFrame(bulk, [f"g{j}" for j in range(genes)], names),
        pd.DataFrame(proportions, names, pd.Index(TYPES, name="cell_type")),
        pd.DataFrame(columns, names),
        scores,
        means,
    )
