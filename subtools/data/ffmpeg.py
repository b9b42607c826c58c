"""What libsndfile cannot read (m4a, AAC, WebM, WMA and AMR), or would cut short: MP3 that does not state its length."""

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
    "mp3": rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]",
}
XING = re.compile(rb"(?:Xing|Info)\0\0\0[\3\7\x0b\x0f]....(....)", re.DOTALL)  # Counts of frames, then of bytes.


def demuxer_for(file: IO[bytes]) -> str | None:
    """None for a file that is left to libsndfile."""
    start, demuxer, head = _stream_at(file, 0)
    if demuxer == "mp3" and (xing := XING.search(head)):
        _, following, _ = _stream_at(file, start + int.from_bytes(xing[1]))
        return demuxer if following else None  # In files joined by `cat`, the count is that of the first.
    return demuxer


def _stream_at(file: IO[bytes], start: int) -> tuple[int, str | None, bytes]:
    """Past any ID3 tags: the position, the demuxer for what is there, and its first bytes."""
    while (head := os.pread(file.fileno(), 64, start)).startswith(b"ID3"):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    return start, next((name for name, magic in DEMUXERS.items() if re.match(magic, head, re.DOTALL)), None), head


def convert(file: IO[bytes], demuxer: str, wav: IO[bytes]) -> None:
    """Write the first audio stream as 16-bit WAV."""
    # Tags and padding may stand between an MP3's frames, and to ffmpeg those are errors.
    strictness = ["-loglevel", "fatal"] if demuxer == "mp3" else ["-loglevel", "error", "-xerror"]
    command = ["ffmpeg", "-nostdin", *strictness, "-f", demuxer, "-i", "file:/dev/stdin"]
    command += ["-map", "0:a:0", "-f", "wav", "-"]
    try:
        process = subprocess.run(command, stdin=file, stdout=wav, stderr=subprocess.PIPE)
    except FileNotFoundError:
        what = "an MP3 that does not state its length" if demuxer == "mp3" else "this format"
        raise UserError(f"{what} needs ffmpeg; install it, or convert the file to WAV") from None
    if process.returncode or process.stderr:  # For a file cut short, it complains but succeeds.
        complaint = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UserError(f"truncated or damaged, so ffmpeg cannot convert it: {complaint}".removesuffix(": "))
