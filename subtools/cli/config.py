"""`subtools config`."""

from typing import Annotated

from typer import Option

from subtools.cli.common import Config, Overrides, command_group
from subtools.cli.tasks import read_config
from subtools.errors import UserError

app = command_group()


@app.command(no_args_is_help=True)
def config(
    config: Config,
    overrides: Overrides = None,
    get: Annotated[str | None, Option(metavar="KEY", help="Print only this top-level key's value.")] = None,
) -> None:
    """Check a config, and print it with every default filled in."""
    settings = read_config(config, overrides)
    if get and get not in (keys := type(settings).model_fields):
        raise UserError(f"--get {get}: expected one of {', '.join(keys)}")
    print(settings.model_dump(mode="json")[get] if get else settings.to_yaml().rstrip())
