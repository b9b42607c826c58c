"""The `subtools` command: parse arguments, call, print. A command group is imported only when it is called."""

import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from subtools import __version__
from subtools.errors import UserError, describe
from subtools.jobs.processes import end_with_parent

GROUPS = {
    "recipe": "Start a recipe of your own from one that ships.",
    "data": "Check and edit data directories.",
    "feats": "Compute features, CMVN statistics and VAD.",
    "ivector": "Train an i-vector extractor, and extract online i-vectors.",
    "config": "Check a config, and print it with every default.",
    "train": "Train a model, or resume its training.",
    "speaker": "Extract, score and evaluate speaker embeddings.",
    "asr": "Prepare, decode and score speech recognition.",
    "model": "Inspect, export and import models.",
    "report": "Write an HTML page on one experiment, or compare several.",
    "table": "Filter and invert text tables.",
    "run": "Run a command N times with a log each, as run.pl does.",
}
HIDDEN = ("job", "rank", "queue", "slurm", "submit")


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":  # Tables hold paths, so both must be UTF-8 under any locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Work is spread over jobs, so BLAS threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default torch's threads spin so long for each other that training on a busy machine is many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    gc.set_threshold(100_000)  # Imports and large tables make many objects, and no garbage.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that partial files are removed.
    if os.environ.pop("SUBTOOLS_END_WITH_PARENT", None):  # A recipe asks for this.
        end_with_parent(signal.SIGKILL)
    status = execute(sys.argv[1:])
    gc.freeze()  # Spares the collections at exit.
    sys.exit(status)


def execute(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    group, *rest = arguments or [""]
    if group == "--version":
        print(f"subtools {__version__}")
        return 0
    if group not in (*GROUPS, *HIDDEN):
        asked = group in ("--help", "-h")
        print(
            _usage() if asked or not group else f"subtools: no command {group}\n\n{_usage()}",
            file=sys.stdout if asked else sys.stderr,
        )
        return 0 if asked else 2
    logger = logging.getLogger("subtools")
    logger.handlers, logger.propagate = [_Terminal()], False
    logger.setLevel(logging.INFO)
    try:
        module = importlib.import_module(f"subtools.cli.{group}")
        return module.app(rest, prog_name=f"subtools {group}") or 0
    except SystemExit as exit_:
        return int(exit_.code or 0)
    except (UserError, OSError) as error:
        print(f"subtools: error: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _usage() -> str:
    commands = "".join(f"  {name:9}{purpose}\n" for name, purpose in GROUPS.items())
    return f"Usage: subtools COMMAND [ARGS]...\n\nCommands:\n{commands}\nEach takes --help."


class _Terminal(logging.Handler):
    """Looks sys.stderr up each time, because a progress bar or a job's log may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "log_only", False):
            print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)
