"""Damaging a file in seeded ways, and reading each result under caps on memory and time."""

import multiprocessing
import os
import random
import re
import resource
import signal
import struct
import traceback
import warnings
from pathlib import Path

from subtools.errors import UserError

MORE_MEMORY, CPU_SECONDS = 1 << 30, 20  # For one reading. The time allows for compiling a kernel.
LONGEST_MESSAGE = 20_000  # It may quote a whole line.
WORDS = [
    *b"0 1 -1 2 0.5 1e-300 1e308 1e999 nan -inf 65536 2147483647 4294967296 99999999999999999999".split(),
    *b'null true [] {} [[]] "" "x" x [ ] ( ) { } < : , = | # * & \\ % \' " !!set \xc2\xb2 \xff \0'.split(),
    *(b"", b"\n", b" ", b"9" * 5000, b"[" * 5000),
]
NUMBERS = [
    *(struct.pack("<i", value) for value in (0, 1, -1, 2**31 - 1, -(2**31), 2**28, 2**16)),
    *(struct.pack("<f", value) for value in (float("nan"), float("inf"), 3e38, -3e38, -1)),
    *(b"\0", b"\1", b"\x7f", b"\xff", b"\xff\xff", b"\0\0", b"\xff" * 7 + b"\x7f"),
]
WORD = re.compile(rb'"[^"\n]{0,40}"|[A-Za-z_][\w.-]*|-?\d[\d.e-]*|[\[{][^\[\]{}]*[\]}]')
JSON_VALUE = re.compile(rb'(?<=: )("[^"]*"|[\w.+-]+|\[[^\[\]]*\]|{[^{}]*})')
JSON_VALUES = b'0 1 -1 3 17 0.5 1e-300 1e308 1000000000 99999999999999999999 null true false "x" [] [7] [[]] {}'.split()


def damaged(content, seed):
    rng = random.Random(seed)
    if content.startswith(b"{") and rng.random() < 0.7:  # Mostly JSON that still parses.
        value = rng.choice(list(JSON_VALUE.finditer(content)))
        return content[: value.start()] + rng.choice(JSON_VALUES) + content[value.end() :]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # Headers come first, and elsewhere a Kaldi file's sizes follow a token.
        at = rng.randrange(min(len(content), rng.choice([32, 128, len(content)])) or 1)
        if rng.random() < 0.4 and (sizes := [match.end() for match in re.finditer(rb" \x04", content)]):
            at = rng.choice(sizes)
        kind, end = rng.random(), at + rng.choice([1, 4, 16, 200])
        if kind < (0.2 if b"\0" in content else 0.75) and (words := list(WORD.finditer(content))):
            word = rng.choice(words)
            new = rng.choice(WORDS) if rng.random() < 0.85 else rng.choice(words)[0]
            content = content[: word.start()] + new + content[word.end() :]
        elif kind < 0.8:
            new = rng.choice(NUMBERS) if rng.random() < 0.8 else rng.randbytes(rng.randint(1, 4))
            content = content[:at] + new + content[at + len(new) :]
        else:
            content = rng.choice([content[:at], content[:at] + content[end:], content[:end] + content[at:]])
    return content


def capped(action):
    """Call `action()` in a process of its own. Returns what went wrong, unless that is nothing or a clear error."""

    def child():
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + MORE_MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
        warnings.simplefilter("ignore")
        report.write_text(_fault(action))
        os._exit(0)

    (report := Path("fault.txt").absolute()).unlink(missing_ok=True)
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    return report.read_text() if report.exists() else f"ended with status {process.exitcode}"


def _fault(action):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process, even inside compiled code.
    try:
        action()
    except (UserError, OSError) as error:
        is_clear = len(str(error)) < LONGEST_MESSAGE and str(error).count("\n") < 2
        return "" if is_clear else f"not a short message: {str(error)[:500]}"
    except BaseException:
        return traceback.format_exc()
    return ""


def fuzz(file, read, seeds):
    """The first fault of `read()` on a damaged `file`, which is then left as it caused that."""
    original = file.read_bytes()

    def attempts():
        for seed in seeds:
            Path("seed.txt").write_text(str(seed))
            file.write_bytes(damaged(original, seed))
            assert not (fault := _fault(read)), fault

    fault = capped(attempts)
    return fault and f"seed {Path('seed.txt').read_text()}: {fault}"
