"""`report`."""

import logging
from typing import Any

from detrem_dask.data.results import open_results
from detrem_dask.engine.storage import creating, files
from detrem_dask.report.page import SIGNATURE, render_page, results_fingerprint
from detrem_dask.report.report_options import ReportCommand

logger = logging.getLogger(__name__)

NAME = "report.html"


def report(options: ReportCommand) -> str:
    """Returns where the page is. It takes the place of an earlier report, and of nothing else."""
    folder = open_results(options.folder)
    out = options.out or files.join(folder.folder or files.resolve("."), NAME)
    # Datasets have no folder of their own, so a report that is there may be another study's.
    mark = SIGNATURE if folder.folder or options.out else results_fingerprint(folder).encode()
    is_a_report = mark in (files.read(files.resolve(out)) or b"")
    with creating(out, overwrite=options.overwrite or is_a_report) as path:
        path.write_bytes(render_page(folder, options))
    logger.info("Wrote %s", out)
    return out


def write_report_for(folder: str, sample_sheet: Any = None, **options: Any) -> None:
    """Report on results that were just committed. They stand even if no report can be made.

    Without options, a page of the same results is kept, with whatever a user added to it.
    The `sample_sheet` is no such option.
    """
    try:
        results = open_results(folder)
        page = files.read(files.join(folder, NAME)) or b""
        if page and SIGNATURE not in page:
            logger.warning(
                f"{files.join(folder, NAME)} is not a report of detrem-dask, so it is kept. For a "
                "report, run `detrem-dask report` with another --out."
            )
        elif options or results_fingerprint(results).encode() not in page:
            report(ReportCommand.parse({"folder": folder, "samples": sample_sheet, **options}))
    except Exception as error:
        logger.warning("The results are complete, but `detrem-dask report` stopped: %s", error)
