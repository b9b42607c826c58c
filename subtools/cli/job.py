"""`subtools job FOLDER N`: what the fan-out asks a dispatcher to run."""

from pathlib import Path

from subtools.data.fanout import run_job


def app(arguments: list[str], prog_name: str) -> int:
    folder, job = arguments
    return run_job(Path(folder), int(job))
