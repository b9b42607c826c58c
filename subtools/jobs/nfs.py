"""Living with a shared file system, on which another machine's files can appear over a minute late."""

import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PATIENCE = 180  # Seconds.


def refresh(folder: Path) -> None:
    """Changing a folder makes NFS drop what it remembers of it."""
    with suppress(OSError):
        (folder / ".refresh").touch()
        (folder / ".refresh").unlink()


def is_remote(folder: Path) -> bool:
    kind = subprocess.run(["stat", "--file-system", "--format=%T", folder], capture_output=True, text=True).stdout
    return not kind.startswith(("ext", "xfs", "btrfs", "zfs", "tmpfs", "overlay"))


def await_files(paths: Iterable[Path]) -> None:
    """Wait for files that another machine has written. Whoever then reads one reports it if it never came."""
    deadline = time.monotonic() + PATIENCE
    for path in paths:
        while not path.exists() and time.monotonic() < deadline:
            if not is_remote(folder := next(parent for parent in path.absolute().parents if parent.exists())):
                break
            refresh(folder)
            time.sleep(0.5)
