"""What phones and browsers record, which libsndfile cannot read: m4a, AAC, WebM, WMA and AMR."""

import os
import re
import subprocess
from typing import IO

from subtools.errors import UserError

SUFFIXES = (".m4a", ".aac", ".mp4", ".wma", ".webm", ".amr")
# Left to choose, ffmpeg would also take a playlist, and fetch what that names.
DEMUXERS = {
    "mov": rb"....ftyp",
    "matroska": rb"\x1aE\xdf\xa3",
    "asf": rb"0&\xb2u",
    "amr": rb"#!AMR",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
}


def demuxer_for(file: IO[bytes]) -> str | None:
    head = os.pread(file.fileno(), 8, 0)
    return next((name for name, signature in DEMUXERS.items() if re.match(signature, head, re.DOTALL)), None)


def convert(file: IO[bytes], demuxer: str, wav: IO[bytes]) -> None:
    """Write the first audio stream as 16-bit WAV."""
    command = ["ffmpeg", "-nostdin", "-loglevel", "error", "-xerror", "-f", demuxer, "-i", "file:/dev/stdin"]
    command += ["-map", "0:a:0", "-f", "wav", "-"]
    try:
        process = subprocess.run(command, stdin=file, stdout=wav, stderr=subprocess.PIPE)
    except FileNotFoundError:
        raise UserError("this format needs ffmpeg; install it, or convert the file to WAV") from None
    if process.returncode or process.stderr:  # For a file cut short, it complains but succeeds.
        complaint = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UserError(f"truncated or damaged, so ffmpeg cannot convert it: {complaint}")
