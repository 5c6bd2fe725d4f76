"""The cohort store: a bulk expression matrix, chunked on both axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detrem_dask.data.genes import gene_labels, gene_variables, read_genes
from detrem_dask.engine import Blocks, Stage
from detrem_dask.engine.storage import Store, Variable
from detrem_dask.labels import Genes

CHUNKS = {"sample": 128, "gene": 1024}


@dataclass(frozen=True)
class Cohort:
    store: Store

    def __reduce__(self) -> tuple[Any, ...]:
        return Cohort, (self.store,)

    @cached_property
    def genes(self) -> Genes:
        return read_genes(self.store)

    @cached_property
    def samples(self) -> list[str]:
        return self.store.labels("sample")

    @cached_property
    def gene_totals(self) -> np.ndarray:
        return self.store.read("gene_total")

    @cached_property
    def sample_totals(self) -> np.ndarray:
        return self.store.read("sample_total")

    @property
    def is_integer(self) -> bool:
        return bool(self.store.plan.attributes["is_integer"])

    @property
    def content(self) -> str:
        """A fingerprint that does not depend on where the input files were."""
        return str(self.store.plan.attributes["content"])

    @property
    def samples_in(self) -> str:
        """Where the user's table had its samples."""
        return str(self.store.plan.attributes["samples_in"])

    def read(self, samples: slice | np.ndarray, genes: slice | np.ndarray) -> np.ndarray:
        """Expression as (sample, gene), in float64."""
        return self.store.read("expression", (samples, genes)).astype(np.float64, copy=False)


def cohort_plan(label: str, samples: int, genes: int, along: str, item_bytes: float) -> Blocks:
    """For a stage that writes a cohort, by blocks of its samples or of its genes."""
    length, most = {"sample": samples, "gene": genes}[along], CHUNKS[along]
    disk = 8 * samples * genes
    return Blocks(
        label, disk, along=along, length=length, item_bytes=item_bytes, most=most, is_fixed=True
    )


def begin_cohort(
    stage: Stage,
    genes: Genes,
    samples: Sequence[str],
    *,
    content: str,
    is_integer: bool,
    samples_in: str = "rows",
    dtype: str = "float64",
    gene_totals: np.ndarray | None = None,
    sample_totals: np.ndarray | None = None,
) -> None:
    """The stage writes `expression`, and the totals too unless they are given."""
    stage.begin(
        labels={"sample": samples, **gene_labels(genes)},
        variables={
            "expression": Variable(
                ("sample", "gene"),
                "Expression on a linear scale",
                dtype,
                chunks=CHUNKS,
                compressed=False,
            ),
            "gene_total": Variable(("gene",), "Sum over samples", values=gene_totals),
            "sample_total": Variable(("sample",), "Sum over genes", values=sample_totals),
            **gene_variables(genes),
        },
        attributes={"content": content, "is_integer": is_integer, "samples_in": samples_in},
    )
