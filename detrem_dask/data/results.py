"""The one way to find results: in a folder, in a store, or in Datasets that a user holds."""

import contextlib
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.data.network import Network, as_network
from detrem_dask.engine.storage import Arrays, Store, files
from detrem_dask.engine.storage.finished import FinishedStore, open_finished
from detrem_dask.engine.storage.store import MARKER, is_ours
from detrem_dask.engine.storage.workspace import WORK, result_stores, work_stores
from detrem_dask.errors import DamagedStoreError, InputError, some

logger = logging.getLogger(__name__)

_NETWORK_KINDS = ("network", "comparison", "sensitivity")


@dataclass(frozen=True)
class Results:
    """`folder` is where they lie, even if the user named one store. Datasets have none."""

    name: str  # For messages
    folder: str | None
    _found: dict[str, list[Arrays]]  # By kind

    def get(self, kind: str) -> Arrays | None:
        """A result under its usual name wins over a user's copies of earlier ones."""
        found = self._found.get(kind, [])
        found = [each for each in found if each.location.endswith(f"/{kind}.zarr")] or found
        if len(found) > 1:
            names = some(each.location.rpartition("/")[2] for each in found)
            raise InputError(f"{self.name} holds more than one {kind}: {names}. Name one of them.")
        if found and isinstance(found[0], Store):
            return open_finished(found[0].location)
        return found[0] if found else None

    def store(self, kind: str) -> Arrays:
        if (store := self.get(kind)) is None:
            held = f"only: {', '.join(self._found)}" if self._found else "and nothing else"
            raise InputError(f"{self.name} holds no finished {kind}, {held}.")
        return store

    @cached_property
    def stores(self) -> dict[str, Arrays]:
        first = [kind for kind in ("deconvolution", *_NETWORK_KINDS) if kind in self._found]
        return {kind: self.store(kind) for kind in (*first, *self._found)}

    @cached_property
    def networks(self) -> dict[str, Network]:
        """The results that have edges, by kind, a plain network first."""
        return {k: as_network(self.store(k)) for k in _NETWORK_KINDS if k in self._found}

    def network(self) -> Network:
        return next(iter(self.networks.values()), None) or as_network(self.store("network"))

    @property
    def work(self) -> dict[str, Store]:
        """The finished intermediate stores that detrem-work/ still holds."""
        stores = work_stores(self.folder) if self.folder else {}
        return {name: store for name, store in stores.items() if store.is_sealed}

    def input(self, name: str) -> Store | None:
        """The work store of the `bulk` or the `reference`; the network's, where results differ."""
        results = (*(network.store for network in self.networks.values()), *self.stores.values())
        used = next(filter(None, (store.plan.inputs.get(name) for store in results)), None)
        work = self.work.values()
        return next(
            (s for s in work if s.plan.attributes.get("content", s.fingerprint) == used), None
        )

    @property
    def on_other_proportions(self) -> list[str]:
        """The kinds of result that were not made from the deconvolution beside them."""
        fit = self.stores.get("deconvolution")
        return [kind for kind, store in self.stores.items() if fit and _departs(store, fit)]

    def destination(self, options: Any, default: str) -> str | None:
        """`out`, or else the file `default` here. In Python, `out=None` asks for no file."""
        if "out" in options.model_fields_set:
            return options.out
        return files.join(self.folder, default) if self.folder else default


def is_xarray(source: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.Dataset | xarray.DataArray)


def find_results(source: Any) -> Results | None:
    """None for anything else, such as a user's table."""
    if isinstance(source, str):
        location = files.resolve(source)
        if stores := result_stores(location):
            folder = location.rpartition("/")[0] if "" in stores else location
            return _by_kind(source, folder, list(stores.values()))
        entries = set(files.names(location))
        if WORK in entries:
            return _by_kind(source, location, [])
        if not (entries & {MARKER, ".zgroup"} or location.endswith((".nc", ".nc4"))):
            return None
    elif not (is_xarray(source) or isinstance(source, Mapping)):
        return None
    from detrem_dask.data.held import held_results

    held = held_results(source)
    return _by_kind(held[0].location, None, held) if held else None


def open_results(source: Any) -> Results:
    if (results := find_results(source)) and results._found:
        return results
    if isinstance(source, str):
        raise InputError(f"{source} holds no finished result. `detrem-dask status` tells more.")
    raise InputError(
        f"This {type(source).__name__} is no result. Give a folder, or a Dataset with a result's "
        "variables, such as correlation(cell_type, gene_a, gene_b)."
    )


def own_store(source: Any, kind: str) -> FinishedStore | None:
    """The store that an input is, if it is one. Refuses a store of another kind."""
    if isinstance(source, tuple) and len(source) == 1:
        (source,) = source
    if not isinstance(source, str) or not is_ours(files.resolve(source)):
        return None
    if (store := open_finished(source)).plan.kind != kind:
        raise InputError(f"{source} is a {store.plan.kind} store, but a {kind} is needed here.")
    return store


def untouched_store(source: Any, kind: str) -> Store | None:
    """An edited store's totals and fingerprint are stale, so it is read as any Dataset is."""
    if (store := own_store(source, kind)) and store.edits:
        logger.info(f"{store.location} was edited after it was written, so it is read anew.")
        return None
    return store


def _by_kind(name: str, folder: str | None, stores: Sequence[Arrays]) -> Results:
    found: dict[str, list[Arrays]] = {}
    for store in stores:
        if isinstance(store, Store) and not store.has_begun:
            open_finished(store.location)  # Raises, with the cause
        found.setdefault(store.plan.kind, []).append(store)
    return Results(name, folder, found)


def warn_of_other_proportions(location: str) -> None:
    with contextlib.suppress(InputError, DamagedStoreError):  # `status` reports these.
        for kind in open_results(location).on_other_proportions:
            logger.warning(
                f"The {kind} in this folder was made from other proportions than its "
                "deconvolution's. Run it again with --overwrite to bring it up to date."
            )


def _departs(result: Arrays, fit: Arrays) -> bool:
    if "given_proportion" not in result or result.shape("fitted_type") == (1,):
        return False
    places = []
    for own, fitted in (("sample", "sample"), ("fitted_type", "cell_type")):
        place = {label: position for position, label in enumerate(fit.labels(fitted))}
        if not place.keys() >= set(labels := result.labels(own)):
            return True
        places.append(np.array([place[label] for label in labels]))
    return not np.allclose(fit.read("rna_fraction", tuple(places)), result.read("given_proportion"))
