"""Every command: its options and its function, both imported only when it is used."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detrem_dask.options import Options


@dataclass(frozen=True)
class Command:
    """By its name: `a-b` is the function `a_b` of `<feature>_command`, which takes `ABCommand`
    of `<feature>_options`.
    """

    name: str
    feature: str
    summary: str
    positional: str | None = None  # The option that takes no flag

    @property
    def options(self) -> type["Options"]:
        name = re.sub("[ -]", "", self.name.title())
        return resolve_name(f"detrem_dask.{self.feature}_options:{name}Command").complete()

    @property
    def function(self) -> Callable[[Any], Any]:
        """Takes the parsed options."""
        return resolve_name(f"detrem_dask.{self.feature}_command:{re.sub('[ -]', '_', self.name)}")


_ALL = [
    Command("demo", "workflow.demo", "Simulate a small study, then run everything on it."),
    Command("run", "workflow.run", "Run the whole pipeline from a config file.", "config"),
    Command("ingest", "data.input", "Turn bulk files into a cohort store.", "bulk"),
    Command("reference", "data.input", "Summarise single cells into a store.", "reference"),
    Command(
        "deconvolve", "deconvolution.deconvolve", "Estimate each sample's cell-type proportions."
    ),
    Command("network", "networks.network", "Estimate each cell type's co-expression network."),
    Command("compare", "networks.compare.compare", "Compare the networks of two groups."),
    Command("expression", "bmind.expression", "Estimate each sample's expression in each type."),
    Command(
        "profile-network",
        "networks.profiles.profile",
        "Correlate genes across single-cell or bMIND profiles.",
        "profiles",
    ),
    Command(
        "sensitivity",
        "networks.sensitivity.sensitivity",
        "Test whether edges survive errors in the proportions.",
    ),
    Command("edges", "networks.query.edge", "Export a network's edges.", "folder"),
    Command("matrix", "networks.query.matrix", "Export a gene set's correlations.", "folder"),
    Command("modules", "networks.modules.module", "List each type's modules and hubs.", "folder"),
    Command(
        "associate",
        "findings.associate",
        "Test traits against proportions, modules and genes.",
        "folder",
    ),
    Command("enrich", "findings.enrich", "Test gene sets against modules and edges.", "folder"),
    Command("replicate", "findings.replicate", "Score the modules in another cohort.", "folder"),
    Command("plot", "plotting.plot", "Draw one figure.", "folder"),
    Command("report", "report.report", "Write a folder's results as one HTML page.", "folder"),
    Command("status", "workflow.status", "Show a folder's progress, and check it.", "folder"),
    Command("simulate reference", "simulate.simulate", "Simulate a single-nucleus reference."),
    Command("simulate bulk", "simulate.simulate", "Simulate mixtures with known proportions."),
    Command("simulate network", "simulate.simulate", "Simulate a cohort with known networks."),
    Command("evaluate", "evaluation.evaluate", "Score a result against the truth.", "estimate"),
]
COMMANDS = {command.name: command for command in _ALL}
