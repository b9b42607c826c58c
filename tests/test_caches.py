"""A read-only installation, with no home folder. Files stand where the folders would, which stops root too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

LOOP = """
from subtools.kernels import kernel

@kernel
def twice(x):
    return 2 * x

print(twice(2), len(twice.stats.cache_hits))
"""


@pytest.mark.parametrize("home", [os.devnull, "~"])  # Python gives the second for a user whom the system lacks.
def test_loops_are_compiled_once_and_only_into_a_private_folder(home, tmp_path):
    Path("loop.py").write_text(LOOP)
    Path("__pycache__").touch()
    (temporary := tmp_path / "tmp").mkdir()
    environment = {"HOME": home, "TMPDIR": temporary}

    def call():
        return subprocess.run([sys.executable, "loop.py"], env=environment, capture_output=True, text=True)

    assert [call().stdout, call().stdout] == ["4 0\n", "4 1\n"]
    [folder] = temporary.iterdir()
    folder.chmod(0o777)
    assert "is not yours alone" in call().stderr
