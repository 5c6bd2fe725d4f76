"""`report`."""

import logging
from typing import Any

from detrem_dask.data.folder import open_folder
from detrem_dask.engine.storage import files
from detrem_dask.report.page import SIGNATURE, render_page, results_fingerprint
from detrem_dask.report.report_options import ReportCommand

logger = logging.getLogger(__name__)

NAME = "report.html"


def report(options: ReportCommand) -> str:
    """Returns where the page is. It takes the place of an earlier report, and of nothing else."""
    folder = open_folder(options.folder)
    out = options.out or files.join(folder.location, NAME)
    is_a_report = SIGNATURE in (files.read(files.resolve(out)) or b"")
    with files.creating(out, overwrite=options.overwrite or is_a_report) as path:
        path.write_bytes(render_page(folder, options))
    logger.info("Wrote %s", out)
    return out


def write_report_for(folder: str, **options: Any) -> None:
    """Report on results that were just committed. They stand even if no report can be made.

    Without options, a page of the same results is kept, with whatever a user added to it.
    """
    try:
        results = open_folder(folder)
        page = files.read(files.join(results.location, NAME)) or b""
        if options or results_fingerprint(results).encode() not in page:
            report(ReportCommand.parse({"folder": folder, **options}))
    except Exception as error:
        logger.warning("The results are complete, but `detrem-dask report` stopped: %s", error)
