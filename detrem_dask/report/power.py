"""Which cell types a cohort can say something about."""

from dataclasses import dataclass

import numpy as np

from detrem_dask.data.network import Network
from detrem_dask.networks.query.evidence import LEAST_STANDARD_ERRORS, EdgeEvidence, is_unjudged
from detrem_dask.report.elements import listed, number

ENOUGH, PARTIAL, TOO_LITTLE, UNKNOWN = "enough", "partial", "too little", "not measured"
# Few true correlations, or differences of them, are stronger.
STRONG = 0.7
# The least share of genes that must be estimable
_FOR_ENOUGH, _FOR_PARTIAL = 0.5, 0.1


@dataclass(frozen=True)
class Power:
    """`verdicts` and each of `columns` are by type."""

    cell_types: list[str]
    verdicts: list[str]
    columns: dict[str, list[str]]
    explanation: str
    subject: str = "This cohort"

    def cautions(self, what: str) -> list[str]:
        missed = {
            TOO_LITTLE: (what, "A missing edge there says nothing."),
            PARTIAL: (
                f"most of the {what}",
                "Only the best-measured gene pairs can be found there, so a missing edge says "
                "little.",
            ),
        }
        types, verdicts = np.array(self.cell_types, object), np.array(self.verdicts)
        return [
            f"{self.subject} has too little power for {lost} in "
            f"{listed(list(types[verdicts == verdict]))}. {meaning}"
            for verdict, (lost, meaning) in missed.items()
            if verdict in self.verdicts
        ]


def assess_power(network: Network, evidence: list[EdgeEvidence]) -> Power:
    if f"detectable_{network.values[0]}" in network.store:
        return _by_detectable_size(network)
    edges = network.edge_counts
    verdicts = [
        TOO_LITTLE if not own.firm or 2 * own.vague > count else UNKNOWN
        for own, count in zip(evidence, edges, strict=True)
    ]
    explanation = "This method gives no significance, so any number of its edges may be false. "
    columns = {}
    if is_unjudged(network):
        columns["Firm edges"] = [f"{own.firm:,}" for own in evidence]
        explanation += (
            f"An edge is firm unless it is within {LEAST_STANDARD_ERRORS} standard errors of 0. "
            "Only firm edges enter the modules and the lists below. Power is too little if there "
            f"is none, or if most edges are too noisy to show a correlation of {STRONG}. "
            "Thresholding takes up to λ off each correlation."
        )
    subject = "With this method, the cohort"
    return Power(network.cell_types, verdicts, columns, explanation, subject)


def _by_detectable_size(network: Network) -> Power:
    value = network.values[0]
    best, typical = (network.store.read(f"{n}detectable_{value}") for n in ("", "typical_"))
    share = network.store.read("estimable").mean(axis=1)
    is_enough = (typical <= STRONG) & (share >= _FOR_ENOUGH)
    is_partial = (best <= STRONG) & (share >= _FOR_PARTIAL)
    verdicts = np.select([is_enough, is_partial], [ENOUGH, PARTIAL], TOO_LITTLE)
    most = 1 if value == "correlation" else 2
    columns = {
        f"Detectable, {which}": [number(size) if size <= most else "none" for size in sizes]
        for which, sizes in (("best pairs", best), ("typical pair", typical))
    }
    explanation = (
        f"“Detectable” is the least true {value} that would be found four times in five: for the "
        "best-measured 1% of the pairs of estimable genes, and for the median such pair. Smaller "
        f"is better. Power is enough if a {value} of {STRONG} is detectable for the median pair "
        f"and {_FOR_ENOUGH:.0%} of the genes are estimable. It is partial if that is detectable "
        f"for the best pairs and {_FOR_PARTIAL:.0%} are estimable, and otherwise too little."
    )
    return Power(network.cell_types, verdicts.tolist(), columns, explanation)
