"""The finished results that a folder holds, and where files made from them go."""

import contextlib
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from detrem_dask.data.network import Network
from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.store import Store, open_finished
from detrem_dask.engine.storage.workspace import result_stores, work_stores
from detrem_dask.errors import DamagedStoreError, InputError
from detrem_dask.labels import Genes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    """`location` is the folder itself, even if the user named one store in it."""

    location: str
    stores: dict[str, Store]  # By kind

    @property
    def networks(self) -> dict[str, Network]:
        """The stores of edges by kind, a plain network first."""
        kinds = sorted(self.stores, key=lambda kind: kind != "network")
        return {k: Network(self.stores[k]) for k in kinds if "values" in self.stores[k].layout}

    def network(self) -> Network:
        return next(iter(self.networks.values()), None) or Network(self.store("network"))

    def store(self, kind: str) -> Store:
        if kind not in self.stores:
            raise InputError(f"{self.location} holds no {kind}.")
        return self.stores[kind]

    def input(self, name: str) -> Store | None:
        """The store of the `bulk` or the `reference`, if detrem-work/ still holds it.

        Where results differ in it, this is the network's.
        """
        results = (*(network.store for network in self.networks.values()), *self.stores.values())
        used = next(filter(None, (store.plan["inputs"].get(name) for store in results)), None)
        work = (store for store in work_stores(self.location).values() if store.is_sealed)
        return next((s for s in work if s.facts.get("content", s.fingerprint) == used), None)

    @property
    def on_other_proportions(self) -> list[str]:
        """The kinds of result that were not made from the deconvolution beside them."""
        fit = self.stores.get("deconvolution")
        return [kind for kind, store in self.stores.items() if fit and _departs(store, fit)]

    def destination(self, options: Any, default: str) -> str | None:
        """`out`, or else the file `default` here. In Python, `out=None` asks for no file."""
        if "out" in options.model_fields_set:
            return options.out
        return files.join(self.location, default)


def open_folder(named: str) -> Folder:
    location = files.resolve(named)
    found = result_stores(location)
    if not found:
        raise InputError(f"{named} holds no finished result. `detrem-dask status` tells more.")
    # A result comes last, so that it wins over a user's copy of an earlier one.
    stores = [open_finished(store.location) for store in found.values()]
    stores.sort(key=lambda store: store.location.endswith(f"/{store.plan['kind']}.zarr"))
    return Folder(
        location.rpartition("/")[0] if "" in found else location,
        {store.plan["kind"]: store for store in stores},
    )


def warn_of_other_proportions(location: str) -> None:
    with contextlib.suppress(InputError, DamagedStoreError):  # `status` reports these.
        for kind in open_folder(location).on_other_proportions:
            logger.warning(
                "The %s in this folder was made from other proportions than its deconvolution's",
                kind,
            )


def _departs(result: Store, fit: Store) -> bool:
    if "given_proportion" not in result.plan["arrays"] or result.shape("fitted_type") == (1,):
        return False
    places = []
    for own, fitted in (("sample", "sample"), ("fitted_type", "cell_type")):
        place = {label: position for position, label in enumerate(fit.labels(fitted))}
        if not place.keys() >= set(labels := result.labels(own)):
            return True
        places.append(np.array([place[label] for label in labels]))
    return not np.allclose(fit.read("rna_fraction", tuple(places)), result.read("given_proportion"))


def write_unless_other(location: str, content: bytes, *, overwrite: bool) -> None:
    """Write a user's file. Running the same command again is no conflict."""
    if files.read(files.resolve(location)) != content:
        with files.creating(location, overwrite=overwrite) as path:
            path.write_bytes(content)


def gene_names(genes: Genes) -> list[str]:
    """What a reader knows each gene by: its symbol, if the cohort gave one."""
    for column, names in genes.aliases.items():
        if any(word in column.lower() for word in ("symbol", "name")):
            return [name or gene for name, gene in zip(names, genes.ids, strict=True)]
    return genes.ids
