"""Reading the manual: its pages, their examples, and the commands that a shell makes of those."""

import re
import shutil
import subprocess
from pathlib import Path

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
# No program is on PATH, so each command is only written down, with its words as bash expands them.
RECORDER = r"""
exec 3>&1
PATH=/nonexistent
record() { printf '%s\0' "$@" $'\n' >&3; }
command_not_found_handle() { record "$@"; }
cd() { record cd "$@"; }
.() { record . "$@"; }
"""


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return [text for kind, text in FENCED.findall(page.read_text()) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def commands(page):
    """Each as a list of words. A whole script is not an example of commands."""
    lines = "\n".join(block for block in blocks(page, "bash") if not block.startswith("#!"))
    lines = re.sub(r"^(?=[\w./]+/[\w.]+( |$))", "record ", lines, flags=re.M)  # bash would run a path.
    lines = re.sub(r" \| ", "; ", lines)  # Both sides would write at once.
    result = subprocess.run(
        [shutil.which("bash"), "-euc", RECORDER + lines], env={"HOME": Path.cwd()}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return [command.split("\0") for command in result.stdout.split("\0\n\0")[:-1]]
