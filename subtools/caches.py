"""Where libraries keep their caches if the home folder is read-only or missing, as in containers."""

import os
import stat
import tempfile
from pathlib import Path

from subtools.errors import UserError


def ensure_cache(library: str, variable: str) -> None:
    """Unless ~/.cache/`library` can be written, point an environment variable at a folder that can.

    It is the same folder each time, so that nothing is compiled twice. Caches hold code, so it must be private.
    """
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), library)  # noqa: PTH111
    nearest = next(filter(os.path.exists, (usual, *usual.parents)))
    if usual.is_absolute() and nearest.is_dir() and os.access(nearest, os.W_OK):  # With no home, ~ stays as it is.
        return
    folder = Path(tempfile.gettempdir(), f"subtools-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise UserError(f"{folder}: is not yours alone, so it cannot hold caches; set HOME or TMPDIR to your own")
    os.environ[variable] = str(folder)
