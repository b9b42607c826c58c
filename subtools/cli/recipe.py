"""`subtools recipe`."""

import logging
import os
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools import recipes
from subtools.cli.common import command_group
from subtools.errors import UserError
from subtools.files import staged

app = command_group()
logger = logging.getLogger(__name__)
ROOT = recipes.shipped()
NAMES = recipes.names(ROOT)


@app.callback()
def recipe() -> None:
    """Start a recipe of your own from one that ships."""


@app.command(no_args_is_help=True)
def new(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to make, anywhere.")],
    source: Annotated[str, Option("--from", metavar="RECIPE", help=f"One of {', '.join(NAMES)}.")],
) -> None:
    """Copy a recipe, with steps/ and utils/, to a folder in which you can edit and run it."""
    if source not in NAMES:
        raise UserError(f"no recipe {source}; there are {', '.join(NAMES)}")
    if os.path.lexists(folder):
        raise UserError(f"{folder}: exists already; name a new folder")
    if os.pathsep in str(folder.resolve()):
        raise UserError(f"{folder.resolve()}: a recipe's utils/ goes on PATH, so its path cannot hold '{os.pathsep}'")
    with staged(folder) as partial:
        recipes.copy(ROOT / "egs" / source, recipes.RECIPE_FILES, partial)
        recipes.copy(ROOT, recipes.SCRIPTS, partial)
        # So that the recipe, its jobs and utils/ find this installation when no environment is active.
        if command := shutil.which("subtools", path=sysconfig.get_path("scripts")) or shutil.which("subtools"):
            line = (
                f"PATH=$PATH:{shlex.quote(str(Path(command).absolute().parent))} # The installation that made this.\n"
            )
            with (partial / "utils/environment.sh").open("ab") as file:
                file.write(os.fsencode(line))
    logger.info(
        f"{folder}: a copy of {source}. See its options with: bash {shlex.quote(str(folder / 'run.sh'))} --help"
    )
