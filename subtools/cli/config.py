"""`subtools config`."""

from typing import Annotated

from typer import Option

from subtools.cli.common import Config, Overrides, command_group
from subtools.cli.tasks import read_config

app = command_group()


@app.command(no_args_is_help=True)
def config(
    config: Config,
    overrides: Overrides = None,
    task: Annotated[bool, Option("--task", help="Print only its task.")] = False,
) -> None:
    """Check a config, and print it with every default filled in."""
    settings = read_config(config, overrides)
    print(settings.task if task else settings.to_yaml().rstrip())
