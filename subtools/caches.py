"""Where libraries keep their caches if neither the installation nor the home folder can be written."""

import os
import stat
import tempfile
from pathlib import Path

from subtools.errors import UserError


def spare_folder() -> Path:
    """The same at every call, so that nothing is compiled twice. Caches hold code, so it must be this user's alone."""
    folder = Path(tempfile.gettempdir(), f"subtools-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise UserError(
            f"{folder}: is not yours alone, so it cannot hold caches; set HOME or TMPDIR to your own folder"
        )
    return folder
