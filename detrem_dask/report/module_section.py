"""The report's section on modules."""

import pandas as pd

from detrem_dask.data.genes import gene_names
from detrem_dask.data.network import Network
from detrem_dask.networks.modules.module_table import is_doubtful
from detrem_dask.report.elements import Section, Text, TextTable, counted, listed, number

_MODULES_SHOWN = 10  # Of each type, in each table
_HUBS_SHOWN = 6


def section(network: Network, modules: pd.DataFrame) -> Section:
    if modules.empty:
        nothing = Text("No cell type has a group of densely linked genes.")
        return Section("Modules", [nothing], ["No module was found."])
    names = dict(zip(network.genes.ids, gene_names(network.genes), strict=True))
    counts, doubtful = _counts(modules), is_doubtful(modules)
    by_type = listed([f"{count:,} in {name}" for name, count in counts.items()])
    result = Section("Modules", findings=[f"{counted(counts.sum(), 'module')}: {by_type}."])
    text = (
        "A module is a group of genes that move together in one cell type. Its hubs are its most "
        "strongly linked genes, and (−) marks one that moves against the rest. "
    )
    if modules["reference_level"].notna().any():
        text += (
            "“Level” is how strongly the type expresses the module’s median gene in the "
            "reference: 1× is as the whole tissue does. "
        )
    if counts.max() > _MODULES_SHOWN:
        text += f"A table shows at most {_MODULES_SHOWN} of each type. "
    result.blocks.append(Text(f"{text}To list every gene:", "detrem-dask modules DIR"))
    if not doubtful.all():
        result.blocks.append(_table(modules[~doubtful], names))
    if doubtful.any():
        count = _counts(modules[doubtful]).sum()
        result.cautions.append(
            f"The cell type is doubtful for {count:,} of {counted(counts.sum(), 'module')}: in the "
            "reference, that type barely expresses the module’s genes. Such a module more likely "
            "comes from another type, or from something that the model lacks, such as a missing "
            "type, a tissue region or a batch."
        )
        title = f"{counted(count, 'module')} of genes that the type barely expresses"
        result.blocks.append(_table(modules[doubtful], names, title))
    return result


def leading_hubs(modules: pd.DataFrame, count: int) -> list[str]:
    """The hubs of every type's first module, then of its second, with doubtful modules last."""
    hubs = modules.assign(is_doubtful=is_doubtful(modules))[modules["hub_rank"] <= _HUBS_SHOWN]
    hubs = hubs.assign(turn=hubs.groupby(["cell_type", "is_doubtful"])["module"].rank("dense"))
    hubs = hubs.sort_values(["is_doubtful", "turn"], kind="stable")
    return list(hubs["gene"].drop_duplicates()[:count])


def _counts(modules: pd.DataFrame) -> pd.Series:
    return modules.groupby("cell_type", sort=False)["module"].nunique()


def _table(modules: pd.DataFrame, names: dict[str, str], folded: str = "") -> TextTable:
    levels = ["Level"] if modules["reference_level"].notna().any() else []
    shown = modules[modules.groupby("cell_type")["module"].rank("dense") <= _MODULES_SHOWN]
    rows = [
        [
            cell_type,
            str(module),
            f"{len(own):,}",
            f"{own['edges'].sum() / (len(own) * (len(own) - 1)):.0%}",
            number(own["connectivity"].sum() / max(own["edges"].sum(), 1)),
            *(_times(own["reference_level"].dropna()) for _ in levels),
            ", ".join(
                names[gene] + ("\N{NO-BREAK SPACE}(−)" if direction < 0 else "")
                for gene, direction in own[["gene", "direction"]].to_numpy()[:_HUBS_SHOWN]
            ),
        ]
        for (cell_type, module), own in shown.groupby(["cell_type", "module"], sort=False)
    ]
    header = ["Cell type", "Module", "Genes", "Pairs linked", "Mean |r|", *levels, "Hub genes"]
    return TextTable(header, rows, f"l{'r' * (len(header) - 2)}l", folded)


def _times(levels: pd.Series) -> str:
    return f"{levels.median():.1f}×" if len(levels) else "–"
