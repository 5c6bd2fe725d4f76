"""Findings as tables, made from their stores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from detrem_dask.data.results import open_results
from detrem_dask.engine.storage import Arrays
from detrem_dask.errors import InputError
from detrem_dask.io.tsv import frame_tsv

TEST = ("effect", "standard_error", "p_value", "q_value")
_MOST_ROWS = 1_000_000  # Of overlaps. A longer table keeps the clearest; the store has them all


def _labels(store: Arrays, name: str, positions: np.ndarray) -> pd.Categorical:
    labels = store.labels(name)
    return pd.Categorical(labels, list(dict.fromkeys(labels)))[positions]


def _module_keys(store: Arrays, modules: np.ndarray) -> dict[str, Any]:
    homes = _labels(store, "module_cell_type", modules)
    return {"cell_type": homes, "module": store.read("module_number")[modules]}


def _values(store: Arrays, prefix: str, names: tuple[str, ...], at: Any) -> dict[str, np.ndarray]:
    return {name: store.read(f"{prefix}_{name}")[at] for name in names}


def _everywhere(store: Arrays, name: str) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.ones(store.shape(name), bool))


def proportion_tests(store: Arrays) -> pd.DataFrame:
    terms, types = at = _everywhere(store, "proportion_effect")
    keys = {"cell_type": _labels(store, "cell_type", types), "term": _labels(store, "term", terms)}
    values = _values(store, "proportion", (*TEST, "difference"), at)
    return pd.DataFrame(keys | values | {"trait": _labels(store, "term_trait", terms)})


def module_tests(store: Arrays) -> pd.DataFrame:
    terms, modules = at = _everywhere(store, "module_p_value")
    keys = _module_keys(store, modules) | {"term": _labels(store, "term", terms)}
    notes = {"trait": _labels(store, "term_trait", terms)}
    notes["hubs"] = _labels(store, "module_hubs", modules)
    return pd.DataFrame(keys | _values(store, "module", TEST, at) | notes)


def module_covariates(store: Arrays) -> pd.DataFrame:
    modules, covariates = at = _everywhere(store, "covariate_r_squared")
    keys = _module_keys(store, modules) | {"covariate": _labels(store, "covariate", covariates)}
    return pd.DataFrame(keys | _values(store, "covariate", ("r_squared", "p_value", "q_value"), at))


def gene_table(store: Arrays) -> pd.DataFrame:
    terms, types, genes = at = np.nonzero(~np.isnan(store.read("gene_p_value")))
    places = {"cell_type": types, "gene": genes, "term": terms}
    keys = {name: _labels(store, name, own) for name, own in places.items()}
    values = _values(store, "gene", (*TEST, "probability", "share"), at)
    values |= _values(store, "gene", ("tissue_effect", "tissue_q_value"), (terms, genes))
    return pd.DataFrame(keys | values | {"trait": _labels(store, "term_trait", terms)})


def module_enrichment(store: Arrays) -> pd.DataFrame:
    p_values = store.read("overlap_p_value")
    order = np.argsort(p_values, axis=None, kind="stable")[:_MOST_ROWS]
    modules, sets = np.divmod(order, p_values.shape[1])
    order = np.argsort(modules, kind="stable")
    modules, sets = at = modules[order], sets[order]
    keys = _module_keys(store, modules) | {"gene_set": _labels(store, "gene_set", sets)}
    values = _values(store, "overlap", ("p_value", "q_value", "expected"), at)
    sizes = {"module_size": store.read("module_size")[modules]}
    sizes["set_size"] = store.read("set_size")[sets]
    return pd.DataFrame(keys | {"overlap": store.read("overlap")[at]} | values | sizes)


def set_coexpression(store: Arrays) -> pd.DataFrame:
    types, sets = at = _everywhere(store, "set_coexpression")
    keys = {
        name: _labels(store, name, own) for name, own in (("cell_type", types), ("gene_set", sets))
    }
    found = {"genes": store.read("set_size")[sets], "statistic": store.read("set_coexpression")[at]}
    values = _values(store, "set", ("p_value", "q_value", "expected", "edges"), at)
    return pd.DataFrame(keys | found | values)


def module_preservation(store: Arrays) -> pd.DataFrame:
    (modules,) = _everywhere(store, "preservation_z")
    names = "z", "p_value", "q_value", "correlation", "expected"
    notes = {name: store.read(name) for name in ("module_size", "genes_found")}
    hubs = {"hubs": _labels(store, "module_hubs", modules)}
    values = _values(store, "preservation", names, modules)
    return pd.DataFrame(_module_keys(store, modules) | values | notes | hubs)


def module_scores(store: Arrays) -> pd.DataFrame:
    table = pd.DataFrame(store.read("module_score"), columns=store.labels("module"))
    table.insert(0, "sample", pd.Categorical(store.labels("sample")))
    return table


# By name: the kind of result, an array that shows that it has this table, and the maker
TABLES: dict[str, tuple[str, str, Callable[[Arrays], pd.DataFrame]]] = {
    "proportion_tests": ("association", "proportion_effect", proportion_tests),
    "module_tests": ("association", "module_p_value", module_tests),
    "module_covariates": ("association", "covariate_r_squared", module_covariates),
    "gene_tests": ("association", "gene_p_value", gene_table),
    "module_enrichment": ("enrichment", "overlap", module_enrichment),
    "set_coexpression": ("enrichment", "set_coexpression", set_coexpression),
    "module_preservation": ("replication", "preservation_z", module_preservation),
    "module_scores": ("replication", "module_score", module_scores),
}


def table_files(*names: str) -> dict[str, Callable[[Any], bytes]]:
    """As `Job.produce` takes them."""
    return {f"{name}.tsv": partial(_as_file, TABLES[name][2]) for name in names}


def _as_file(make: Callable[[Arrays], pd.DataFrame], store: Arrays) -> bytes:
    return frame_tsv(make(store))


def all_tables(source: Any) -> dict[str, pd.DataFrame]:
    folder, tables = open_results(source), {}
    for name, (kind, sign, make) in TABLES.items():
        if (store := folder.get(kind)) is not None and sign in store:
            table = make(store)
            tables[name] = table.astype(dict.fromkeys(table.select_dtypes("category"), object))
    if not tables:
        raise InputError(f"{folder.name} holds no result of associate, enrich or replicate.")
    return tables
