"""`subtools asr transcribe`."""

import io
import json
import logging
import sys
import wave
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from subtools.cli.asr_acoustic import GraphDir, MaxActive, Pause, Stored
from subtools.cli.common import ModelDir, Threads, command_group
from subtools.cli.devices import PrecisionFlag
from subtools.errors import UserError, describe

if TYPE_CHECKING:
    from subtools.asr.live import Recogniser
    from subtools.asr.segments import Segment

app = command_group()
logger = logging.getLogger(__name__)
STDIN = "-"
UNKNOWN_SIZE = 2**30  # A program that writes WAV to a pipe claims more bytes than this, or none.


@app.command()
def transcribe(
    model: ModelDir,
    audio: Annotated[list[str], Argument(help="Files, or - for 16-bit mono samples on standard input, raw or as WAV.")],
    form: Annotated[
        Literal["text", "json", "srt"], Option("--format", help="A line a file, a JSON line a segment, or subtitles.")
    ] = "text",
    rate: Annotated[int | None, Option(help="Of raw standard input, in Hz; by default the model's.")] = None,
    channel: Annotated[int | None, Option(min=0, help="Of the files, from 0.")] = None,
    graph: GraphDir = None,
    beam: Stored = None,
    max_active: MaxActive = None,
    lm_weight: Stored = None,
    insertion_penalty: Stored = None,
    pause: Pause = None,
    gpu_id: Annotated[int | None, Option(min=0, help="A GPU to run the network on.")] = None,
    precision: PrecisionFlag = "auto",
    threads: Threads = 1,
) -> None:
    """Print the words in audio of any length, as they are recognised."""
    from subtools.asr.live import Recogniser
    from subtools.asr.model import AsrModel

    if form == "srt" and len(audio) > 1:
        raise BadParameter("subtitles belong to one recording; give one AUDIO, or choose --format json")
    if audio.count(STDIN) > 1:
        raise BadParameter("standard input can be read only once")
    if channel and STDIN in audio:
        raise BadParameter("standard input has one channel; --channel is for files")
    search = {"beam": beam, "max_active": max_active, "lm_weight": lm_weight, "insertion_penalty": insertion_penalty}
    recogniser = Recogniser(AsrModel.read(model), gpu_id, precision, threads or 1, graph, pause=pause, **search)
    failed = 0
    for name in audio:
        segments = _listen(recogniser, rate) if name == STDIN else recogniser.segments(Path(name), channel=channel)
        try:
            for text in _formatted(segments, name, form, len(audio) > 1):
                sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
                sys.stdout.buffer.flush()
        except (UserError, OSError) as error:
            if len(audio) == 1 or isinstance(error, BrokenPipeError):
                raise
            logger.warning(describe(error))
            failed += 1
    if failed:
        raise UserError(f"{failed} of {len(audio)} files could not be transcribed")


def _listen(recogniser: "Recogniser", rate: int | None) -> Iterator["Segment"]:
    from subtools.data.sounds import HEAD

    piece, left = sys.stdin.buffer.read(HEAD), sys.maxsize
    if piece.startswith(b"RIFF"):
        piece, rate, left = _after_wav_header(piece)
    stream, given = recogniser.stream(rate), 0
    while piece:
        ended = stream.accept(piece[:left])
        given, left = given + len(ended), max(left - len(piece), 0)
        yield from ended
        try:
            piece = sys.stdin.buffer.read1(1 << 20)  # type: ignore[union-attr]
        except KeyboardInterrupt:  # How a microphone is stopped, which should not lose the last words.
            break
    stream.finish()
    yield from stream.segments[given:]
    if piece:
        raise KeyboardInterrupt


def _after_wav_header(head: bytes) -> tuple[bytes, int, int]:
    """The first samples, their rate, and how many bytes of them there are in all."""
    source = io.BytesIO(head)
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(source) as wav:
        if (wav.getnchannels(), wav.getsampwidth()) == (1, 2) and (samples := source.read()):
            size = 2 * wav.getnframes()
            return samples, wav.getframerate(), size if 0 < size < UNKNOWN_SIZE else sys.maxsize
    raise UserError(
        "standard input: the WAV is not plain 16-bit mono; give the file's name, or convert it as in "
        "`ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -` and give --rate"
    )


def _formatted(segments: Iterator["Segment"], name: str, form: str, is_one_of_many: bool) -> Iterator[str]:
    if form == "json":
        for segment in segments:
            yield json.dumps({"audio": name, **segment._asdict()}, ensure_ascii=False) + "\n"
    elif form == "srt":
        for number, (start, end, text) in enumerate(segments, 1):
            yield f"{number}\n{_clock(start)} --> {_clock(end)}\n{text}\n\n"
    elif name == STDIN and not is_one_of_many:  # Live, so a line for each segment.
        yield from (f"{segment.text}\n" for segment in segments)
    else:
        yield f"{name}\t" * is_one_of_many + " ".join(segment.text for segment in segments) + "\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d},{milliseconds % 1000:03d}"
