"""What the command groups share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

Data = Annotated[Path, Argument(help="A data directory.")]
ModelDir = Annotated[Path, Argument(help="A model directory.")]
Config = Annotated[Path, Argument(help="An experiment's YAML file.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY.SUB=VALUE", help="Override a key of the config.")]
Nj = Annotated[int, Option(min=1, help="The number of jobs.")]
Cmd = Annotated[str, Option(help="The dispatcher that runs them, with its options.")]
Threads = Annotated[int | None, Option("--omp-num-threads", min=1, help="CPU threads for each process.")]

KALDI_FLAGS = {"ignore_unknown_options": True}  # For commands whose `arguments` may hold --name=value.


def _dashed(name: str) -> str:
    """As in Kaldi, --some_name is --some-name."""
    return name.replace("_", "-")


def command_group() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={
            "help_option_names": ["--help", "-h"],
            "max_content_width": 110,
            "token_normalize_func": _dashed,
        },
    )


def split_flags(arguments: list[str], usage: str) -> tuple[list[str], list[str]]:
    """Kaldi's `--name=value` flags, and the other arguments, which must match `usage`. Those in [] are optional."""
    flags = [word for word in arguments if word.startswith("--")]
    others = [word for word in arguments if not word.startswith("--")]
    if not len(usage.split()) - usage.count("[") <= len(others) <= len(usage.split()):
        raise typer.BadParameter(f"expected [--name=value]... {usage}")
    return flags, others
