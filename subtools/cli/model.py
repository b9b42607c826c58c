"""`subtools model`."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from subtools.cli import model_checkpoint
from subtools.cli.common import ModelDir, command_group
from subtools.cli.model_kaldi import import_kaldi

app = command_group()
app.add_typer(model_checkpoint.app)
app.command()(import_kaldi)
logger = logging.getLogger(__name__)


@app.command()
def info(
    model: ModelDir,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the CMVN statistics too.")] = False,
) -> None:
    """Show what a model is, and what it expects."""
    import yaml

    from subtools.api import read_model
    from subtools.inference.export import summary

    facts: dict[str, Any] = summary(read_model(model))
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        facts["frontend"].pop("global_stats", None)
        print(yaml.safe_dump(facts, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110), end="")


@app.command()
def export(model: ModelDir, file: Annotated[Path, Argument(help="The ONNX file to write.")]) -> None:
    """Write the network as ONNX, with the front end's settings as metadata."""
    from subtools.api import read_model
    from subtools.inference.export import export

    export(read_model(model), file)
    logger.info(f"{file}: written")
