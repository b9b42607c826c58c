"""Usage: convert.py CONVERSIONS.json JOB JOBS

Makes 16 kHz mono WAV of this job's share of the files. Each appears whole or not at all, so a rerun goes on.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

AT_ONCE = 50  # ffmpeg takes longer to start than to convert an utterance.
WAV = ["-ac", "1", "-ar", "16000", "-c:a", "pcm_s16le", "-f", "wav"]


def convert(pairs: list[tuple[str, str]]) -> bool:
    partials = [Path(target).with_name(f".{Path(target).name}.{os.getpid()}.partial") for _, target in pairs]
    command = ["ffmpeg", "-nostdin", "-loglevel", "error", "-xerror", "-y"]
    command += [word for source, _ in pairs for word in ("-i", source)]
    for number, partial in enumerate(partials):
        partial.parent.mkdir(parents=True, exist_ok=True)
        command += ["-map", f"{number}:a:0", *WAV, str(partial)]
    result = subprocess.run(command, stderr=subprocess.PIPE)
    is_clean = not (result.returncode or result.stderr)  # For a file cut short, it complains but succeeds.
    for partial, (_, target) in zip(partials, pairs):
        if is_clean:
            partial.replace(target)
        partial.unlink(missing_ok=True)
    if not is_clean and len(pairs) == 1:
        print(f"{pairs[0][0]}: cannot be converted: {result.stderr.decode(errors='replace').strip()}", file=sys.stderr)
    return is_clean


def main(conversions: str, job: str, jobs: str) -> int:
    own = json.loads(Path(conversions).read_text())[int(job) - 1 :: int(jobs)]
    failed = 0
    for first in range(0, len(own), AT_ONCE):
        if not convert(batch := own[first : first + AT_ONCE]):
            failed += sum(not convert([pair]) for pair in batch) if len(batch) > 1 else 1
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
