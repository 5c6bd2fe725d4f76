"""The counts and tables in an R file: bare, in lists, or in objects of Seurat or Bioconductor."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from detrem_dask.errors import InputError
from detrem_dask.io.formats import seurat
from detrem_dask.io.formats.matrix import Matrix
from detrem_dask.io.formats.r_arrays import array_as_frame, as_frame, as_matrix, shape_of
from detrem_dask.io.formats.r_files import RValue
from detrem_dask.io.opening import EXPORT_RECIPE, LAYER_OPTIONS, choose_part, decoding
from detrem_dask.io.tables.expression_table import has_genes_in_columns

logger = logging.getLogger(__name__)

_COUNTS = re.compile(r"(?!.*(log|norm|pseudo)).*(count|umi).*", re.IGNORECASE)
_DEEPEST = 3  # Lists within lists


@dataclass
class RContents:
    """What a file offers, by path, such as 'pbmc/RNA/counts'."""

    name: str
    values: dict[str, Callable[[], Any]] = field(default_factory=dict)  # A Matrix or a frame
    counts: list[str] = field(default_factory=list)  # The paths that may be the counts
    tables: dict[str, Callable[[], pd.DataFrame]] = field(default_factory=dict)
    minor_tables: list[str] = field(default_factory=list)  # Matrices and vectors
    bare: set[str] = field(default_factory=set)  # Sparse matrices, which may be transposed

    def read_values(self, layer: str | None, profiles_in: str) -> Matrix | pd.DataFrame:
        path = self._choose(
            list(self.values), layer, self.counts, "matrix of counts", LAYER_OPTIONS
        )
        with decoding(self.name):
            found = self.values[path]()
        if not isinstance(found, Matrix):
            return found
        if path in self.bare:
            is_turned = has_genes_in_columns(found.genes, found.read_profiles(), "")
            if profiles_in == "rows" or (profiles_in == "auto" and is_turned):
                found = found.transposed()
        others = {key: read for key, read in self.values.items() if key != path}
        return replace(found, other_layers=others)

    def read_table(self, sheet: str | None) -> pd.DataFrame:
        paths = list(self.tables)
        likely = [path for path in paths if path not in self.minor_tables] or paths
        # --sheet serves every table of a command, so it may be meant for another file.
        path = self._choose(paths, sheet if len(paths) > 1 else None, likely, "table", "--sheet")
        with decoding(self.name):
            return self.tables[path]()

    def _choose(
        self, paths: list[str], wanted: str | None, likely: list[str], what: str, option: str
    ) -> str:
        if not paths:
            raise InputError(f"{self.name} holds no {what} that can be read. {EXPORT_RECIPE}")
        path = choose_part(paths, wanted, likely or paths, self.name, option)
        if len(paths) > 1:
            logger.info(f"{self.name}: reading {path!r}")
        return path

    def add(self, value: RValue, path: str = "", depth: int = 0) -> None:
        if value["meta.data"] and value["assays"]:
            self._add_object(path, seurat.layers_of(value), partial(seurat.cells_of, value))
        elif value["colData"] and value["assays"]:
            assays = value["assays"]["data"] or value["assays"].elements().get("data", RValue())
            rows = partial(_rows_of_experiment, value)
            self._add_assays(path, assays, rows, partial(as_frame, value["colData"]))
        elif value["assayData"] and value["phenoData"]:
            rows, columns = (
                partial(as_frame, value[s]["data"]) for s in ("featureData", "phenoData")
            )
            self._add_assays(path, value["assayData"], rows, columns)
        elif value.is_a("DGEList"):
            held = value.elements()
            rows, columns = (partial(as_frame, held.get(s, RValue())) for s in ("genes", "samples"))
            self._add_assays(path, value, rows, columns, only="counts")
        elif value.is_a("data.frame") or (value["listData"] and value["nrows"]):
            self.tables[path] = partial(as_frame, value)
            kinds = [column.is_numeric for _, column in value.items()]
            if any(kinds):
                self._add_values(path, self.tables[path], 2 * sum(kinds) > len(kinds) or not path)
        elif value["Dim"] and all(shape_of(value)):
            self.bare.add(path)
            self._add_values(path, partial(as_matrix, self.name, value), True)
        elif value.kind in ("INT", "REAL", "STR") and len(shape_of(value)) in (0, 1, 2):
            self.tables[path] = partial(array_as_frame, value)
            self.minor_tables.append(path)
            if value.is_numeric and (len(shape_of(value)) == 2 or (value["names"] and not path)):
                self._add_values(path, self.tables[path], True)
        elif depth < _DEEPEST:
            elements = value.elements()
            # As in tximport's list, matrices shaped like the counts are other measures of them.
            shape = shape_of(elements.get("counts", RValue())) if value.kind == "VEC" else ()
            for key, element in elements.items():
                self.add(element, inner := _joined(path, key), depth + 1)
                if (
                    key != "counts"
                    and shape
                    and shape_of(element) == shape
                    and inner in self.counts
                ):
                    self.counts.remove(inner)

    def _add_values(self, path: str, read: Callable[[], Any], may_be_counts: bool) -> None:
        self.values[path] = read
        self.counts += [path] * may_be_counts

    def _add_assays(
        self, path: str, assays: RValue, rows: Callable, columns: Callable, only: str | None = None
    ) -> None:
        layers = {
            key: partial(as_matrix, assay=assay, rows=rows, columns=columns)
            for key, assay in assays.elements().items()
            if only in (None, key)
        }
        self._add_object(path, layers, columns)

    def _add_object(self, path: str, layers: dict[str, Any], columns: Callable) -> None:
        self.tables[path] = columns
        counts = [key for key in layers if _COUNTS.fullmatch(key.rpartition("/")[2])]
        counts = counts or [key for key in layers if key == "exprs"] or list(layers)
        for key, read in layers.items():
            self._add_values(_joined(path, key), partial(read, self.name), key in counts)


def _joined(path: str, key: str) -> str:
    return f"{path}/{key}" if path else key


def _rows_of_experiment(value: RValue) -> pd.DataFrame:
    ranges = value["rowRanges"]
    names = value["NAMES"] or ranges["partitioning"]["NAMES"] or ranges["ranges"]["NAMES"]
    return _named(as_frame(ranges["elementMetadata"] or value["elementMetadata"]), names.texts())


def _named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if not names:
        return frame
    return frame.set_axis(names) if len(frame) == len(names) else pd.DataFrame(index=names)
