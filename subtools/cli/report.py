"""`subtools report`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.cli.common import command_group

app = command_group()
logger = logging.getLogger(__name__)


@app.command(no_args_is_help=True)
def report(
    experiments: Annotated[list[Path], Argument(metavar="EXP...", help="Experiment folders, finished or not.")],
    out: Annotated[
        Path | None, Option(help="By default EXP/report.html, or for several, comparison.html beside the first.")
    ] = None,
) -> None:
    """Write one self-contained HTML page: results, training curves, the worst errors, and settings that differ."""
    from subtools.report.page import write_report

    # exp/* also names an earlier comparison.
    experiments = [path for path in experiments if path.is_dir() or path.suffix != ".html"] or experiments
    first = experiments[0].resolve()
    out = out or (first / "report.html" if len(experiments) == 1 else first.parent / "comparison.html")
    write_report(experiments, out)
    logger.info(f"Report: {out.absolute()}")
