"""What the command groups share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from subtools.options import Options


def _model_folder(path: Path) -> Path:
    from subtools.inference.model import model_folder

    return model_folder(path)


Kind = TypeVar("Kind", bound="Options")
Data = Annotated[Path, Argument(help="A data directory.")]
DataDirs = Annotated[list[Path], Argument(metavar="DATA...", help="Data directories.")]
ModelDir = Annotated[Path, Argument(help="A model directory, or the experiment that made it.", callback=_model_folder)]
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


def split_flags(arguments: list[str], usage: str, kind: type[Kind], conf: Path | None) -> tuple[Kind, list[str]]:
    """Options from a Kaldi option file and flags, and the other arguments, which must match `usage` ([] is optional).

    A flag is `--name=value` or `--name value`, and a switch needs no value.
    """
    words: list[str] = []
    for word in arguments:
        if words and words[-1].startswith("--") and "=" not in words[-1] and not word.startswith("--"):
            field = kind.model_fields.get(words[-1][2:].replace("-", "_"))
            if word in ("true", "false") or not (field and field.annotation is bool):
                word = f"{words.pop()}={word}"
        words.append(word)
    options = kind.from_conf(conf, [word for word in words if word.startswith("--")])
    others = [word for word in words if not word.startswith("--")]
    if not len(usage.split()) - usage.count("[") <= len(others) <= len(usage.split()):
        raise typer.BadParameter(f"expected [--name=value]... {usage}")
    return options, others
