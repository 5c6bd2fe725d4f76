"""What a network method supplies."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from detrem_dask.data.cell_types import type_positions
from detrem_dask.data.network import StoredNetwork
from detrem_dask.engine import Job, StagePlan
from detrem_dask.engine.storage import Store, Variable
from detrem_dask.networks.tile_writer import Contents
from detrem_dask.preparation.design import Design, Shape
from detrem_dask.preparation.normalise import Expression

logger = logging.getLogger(__name__)


class NetworkEstimator(ABC):
    """Making one checks the options against the design, and does no heavy work."""

    def __init__(self, job: Job, design: Design, options: Any) -> None:
        """`options` are the whole command's, with those that the method's entry declares."""
        self.job, self.design, self.options = job, design, options
        self.written = type_positions(options.write_types, design.cell_types, "--write-types")
        # Fingerprints of what it read for itself, by option. Other files are known by their bytes.
        self.inputs: dict[str, str | None] = {}

    @abstractmethod
    def plans(self, shape: Shape) -> list[StagePlan]:
        """Of the stages that `fit` runs."""

    @abstractmethod
    def fit(self, store: Store, expression: Expression) -> None:
        """Fill `store` with `write_network`, for the types in `written`."""

    def contents(
        self,
        expression: Expression,
        values: Mapping[str, str],
        variables: Mapping[str, Variable],
        **done: Any,
    ) -> Contents:
        """`done` records what the method did that its settings do not show."""
        types = [self.design.cell_types[k] for k in self.written]
        variables = {**variables, **self.design.variables(self.written)}
        samples, precision = len(self.design.positions), self.options.precision
        selection = expression.selection
        done |= {
            "normalisation": selection.normalisation,
            "cohort_genes": len(self.design.cohort.genes),
            "listed_genes": len(selection.genes),
        }
        return Contents(
            expression.labels, types, samples, values, precision, variables, attributes=done
        )

    def describe(self, store: Store) -> None:
        describe_network(store)


def describe_network(store: Store) -> None:
    network = StoredNetwork(store)
    for k, name in enumerate(network.cell_types):
        threshold = f"λ = {store.read('threshold', k):.3f}, " if "threshold" in store else ""
        edges, genes = network.edge_counts[k], network.estimable[k].sum()
        logger.info(f"{name}: {threshold}{edges:,} edges among {genes:,} estimable genes")
    counts = zip(network.cell_types, network.edge_counts, strict=True)
    if empty := [name for name, count in counts if not count]:
        logger.warning(
            f"The network is empty for {', '.join(empty)}: no pair stands out from the noise in "
            "this cohort, which does not show that none is correlated."
        )
