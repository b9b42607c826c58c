"""Filling in page.html, which escapes everything that it is given."""

import os
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from subtools.errors import UserError
from subtools.files import write_text
from subtools.report import plots
from subtools.report.runs import Run, differ_in_size, differing, figures_by_test

SIGNATURE = '<meta name="generator" content="subtools report">'


def write_report(folders: Sequence[Path], out: Path) -> None:
    if out.is_file():
        with out.open("rb") as file:
            if (start := file.read(1000)) and SIGNATURE.encode() not in start:
                raise UserError(f"{out}: is not a report, so it is not replaced; move it, or choose another --out")
    paths = {folder.resolve(): folder for folder in folders}
    shared = os.path.commonpath([path.parent for path in paths])
    runs = [Run.read(folder, str(path.relative_to(shared))) for path, folder in paths.items()]
    templates = Environment(
        loader=PackageLoader("subtools.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        plots=plots, differing=differing, differ_in_size=differ_in_size, figures_by_test=figures_by_test
    )
    page = templates.get_template("page.html").render(runs=runs, signature=SIGNATURE)
    write_text(out, page.encode(errors="replace").decode())  # A folder's name need not be UTF-8.
