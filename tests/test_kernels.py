import subprocess
import sys
from pathlib import Path

HEAD = "from subtools.kernels import kernel\n"


def test_a_cached_kernel_follows_one_that_it_calls_in_another_file():
    Path("outer.py").write_text(f"{HEAD}from inner import inner\n@kernel\ndef outer(): return inner()\n")
    report = "from outer import outer; print(outer(), len(outer.stats.cache_hits))"
    printed = []
    for value in (1, 1, 2):
        Path("inner.py").write_text(f"{HEAD}@kernel\ndef inner(): return {value}\n")
        printed.append(subprocess.check_output([sys.executable, "-B", "-c", report], text=True).split())
    assert printed == [["1", "0"], ["1", "1"], ["2", "0"]]
