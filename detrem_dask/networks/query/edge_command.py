"""`edges`."""

import logging

from detrem_dask.data.results import open_results
from detrem_dask.engine.storage import creating
from detrem_dask.networks.query.edge_options import EdgesCommand
from detrem_dask.networks.query.edges import select_edges
from detrem_dask.networks.query.export import write_edges

logger = logging.getLogger(__name__)


def edges(options: EdgesCommand) -> None:
    selected = select_edges(options)
    with creating(options.out, overwrite=options.overwrite) as path:
        count = write_edges(open_results(options.folder), selected, path, options.out)
    logger.info("Wrote %s edges to %s", f"{count:,}", options.out)
