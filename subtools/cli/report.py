"""`subtools report`."""

import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.caches import ensure_cache
from subtools.cli.common import command_group

app = command_group()
logger = logging.getLogger(__name__)


@app.command(no_args_is_help=True)
def report(
    experiments: Annotated[
        list[Path], Argument(metavar="EXP...", help="Experiments, finished or not, or a folder of them.")
    ],
    out: Annotated[
        Path | None, Option(help="By default EXP/report.html, or for several, comparison.html beside the first.")
    ] = None,
) -> None:
    """Write one self-contained HTML page: results, training curves, the worst errors, and settings that differ."""
    if "MPLCONFIGDIR" not in os.environ:
        ensure_cache("matplotlib", "MPLCONFIGDIR")
    from subtools.report.page import write_report
    from subtools.report.runs import find_experiments

    experiments = find_experiments(experiments)
    first = experiments[0].resolve()
    out = out or (first / "report.html" if len(experiments) == 1 else first.parent / "comparison.html")
    write_report(experiments, out)
    logger.info(f"Report: {out.absolute()}")
