"""`modules`."""

import logging

import pandas as pd

from detrem_dask.data.results import open_results
from detrem_dask.engine.storage import write_outputs
from detrem_dask.io.tsv import tsv
from detrem_dask.networks.modules.module_options import ModulesCommand
from detrem_dask.networks.modules.module_table import is_doubtful, module_table
from detrem_dask.networks.modules.reference_levels import LOW_LEVEL

logger = logging.getLogger(__name__)


def modules(options: ModulesCommand) -> pd.DataFrame:
    folder = open_results(options.folder)
    network = folder.network()
    table = module_table(folder, network, options)
    for name in dict.fromkeys([*(options.cell_types or network.cell_types), *table["cell_type"]]):
        own = table[table["cell_type"] == name]
        logger.info(
            "%s: %d modules, of %s genes",
            name,
            own["module"].nunique(),
            f"{own['gene'].nunique():,}",
        )
    if doubtful := table[is_doubtful(table)].groupby(["cell_type", "module"]).ngroups:
        logger.warning(
            f"{doubtful} of the modules may belong to another type: in the reference, their own "
            f"barely expresses their genes (the median reference_level is under {LOW_LEVEL:g})."
        )
    if out := folder.destination(options, "modules.tsv"):
        content = tsv(list(table.columns), table.itertuples(index=False))
        write_outputs({out: content}, overwrite=options.overwrite)
        logger.info("Wrote %s", out)
    return table
