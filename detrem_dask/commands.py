"""Every command: its options and its function, both imported only when it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detrem_dask.options import Options


@dataclass(frozen=True)
class Command:
    summary: str
    options_path: str  # As "module:name", within this package
    function_path: str
    positional: str | None = None  # The option that takes no flag

    @property
    def options(self) -> type["Options"]:
        return resolve_name(f"detrem_dask.{self.options_path}").complete()

    @property
    def function(self) -> Callable[[Any], Any]:
        """Takes the parsed options."""
        return resolve_name(f"detrem_dask.{self.function_path}")


COMMANDS = {
    "demo": Command(
        "Simulate a small study, then run everything on it.",
        "workflow.demo_options:DemoCommand",
        "workflow.demo_command:demo",
    ),
    "run": Command(
        "Run the whole pipeline from a config file.",
        "workflow.run_options:RunCommand",
        "workflow.run_command:run",
        "config",
    ),
    "ingest": Command(
        "Turn bulk files into a cohort store.",
        "data.input_options:IngestCommand",
        "data.ingest:ingest",
        "bulk",
    ),
    "reference": Command(
        "Summarise a single-cell reference into a store.",
        "data.input_options:ReferenceCommand",
        "data.reference:reference",
        "reference",
    ),
    "deconvolve": Command(
        "Estimate each sample's cell-type proportions.",
        "deconvolution.deconvolve_options:DeconvolveCommand",
        "deconvolution.deconvolve_command:deconvolve",
    ),
    "network": Command(
        "Estimate each cell type's co-expression network.",
        "networks.network_options:NetworkCommand",
        "networks.network_command:network",
    ),
    "compare": Command(
        "Compare the networks of two groups of samples.",
        "networks.compare.compare_options:CompareCommand",
        "networks.compare.compare_command:compare",
    ),
    "expression": Command(
        "Estimate each sample's expression in each cell type (bMIND).",
        "bmind.expression_options:ExpressionCommand",
        "bmind.expression_command:expression",
    ),
    "profile-network": Command(
        "Correlate each type's profiles, from a reference or from `expression`.",
        "networks.profiles.profile_options:ProfileNetworkCommand",
        "networks.profiles.profile_command:profile_network",
        "profiles",
    ),
    "sensitivity": Command(
        "Measure how edges hold up when the proportions are perturbed.",
        "networks.sensitivity.sensitivity_options:SensitivityCommand",
        "networks.sensitivity.sensitivity_command:sensitivity",
    ),
    "edges": Command(
        "Export a network's edges.",
        "networks.query.edge_options:EdgesCommand",
        "networks.query.edge_command:export_edges",
        "folder",
    ),
    "matrix": Command(
        "Export a gene set's correlation matrices.",
        "networks.query.matrix_options:MatrixCommand",
        "networks.query.matrix_command:export_matrix",
        "folder",
    ),
    "modules": Command(
        "Find each type's co-expression modules and their hubs.",
        "networks.modules.module_options:ModulesCommand",
        "networks.modules.module_command:modules",
        "folder",
    ),
    "plot": Command(
        "Draw one figure.",
        "plotting.plot_options:PlotCommand",
        "plotting.plot_command:plot",
        "folder",
    ),
    "report": Command(
        "Write a folder's results as one HTML page.",
        "report.report_options:ReportCommand",
        "report.report_command:report",
        "folder",
    ),
    "status": Command(
        "Show a folder's progress and settings, and check every chunk.",
        "data.input_options:FolderInput",
        "workflow.status_command:status",
        "folder",
    ),
    "simulate reference": Command(
        "Simulate a single-nucleus reference.",
        "simulate.simulate_options:SimulateReferenceCommand",
        "simulate.simulate_commands:simulate_reference",
    ),
    "simulate bulk": Command(
        "Simulate mixtures with known proportions.",
        "simulate.simulate_options:SimulateBulkCommand",
        "simulate.simulate_commands:simulate_bulk",
    ),
    "simulate network": Command(
        "Simulate a cohort with known networks.",
        "simulate.simulate_options:SimulateNetworkCommand",
        "simulate.simulate_commands:simulate_network",
    ),
    "evaluate": Command(
        "Score proportions or a network against the truth.",
        "evaluation.evaluate_options:EvaluateCommand",
        "evaluation.evaluate_command:evaluate",
        "estimate",
    ),
}
