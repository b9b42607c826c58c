import io
import itertools
import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, refused, run, splits, subtools, table, write
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from subtools import load
from subtools.asr.biphones import Biphones
from subtools.asr.frontend import FrontEndStream
from subtools.asr.muted import SoundFinder
from subtools.asr.segments import Segmenter
from subtools.asr.wer import count_errors
from subtools.data.directory import DataDir
from subtools.errors import UserError


@pytest.fixture(scope="module")
def loaded(recogniser):
    return load(recogniser / "exp/model")


@pytest.fixture(scope="module")
def said(recogniser):
    """Each test utterance's file, samples and text."""
    texts, wavs = table(recogniser / "test/text"), table(recogniser / "test/wav.scp")
    return [(path, soundfile.read(path, dtype="int16")[0], texts[utt]) for utt, path in wavs.items()]


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 50, round(seconds * RATE)).astype(np.int16)


def with_gaps(said, gap):
    """The utterances in one recording, and when each is heard."""
    parts = [part for _, samples, _ in said for part in (gap, samples)]
    times = np.cumsum([len(part) for part in parts]).reshape(-1, 2) / RATE
    return np.concatenate([*parts, gap]), times


def feed(stream, pieces):
    for piece in pieces:
        stream.accept(piece)
        stream.partial()
    return stream.finish()


@settings(max_examples=12, phases=[Phase.generate])
@given(data=st.data(), interval=st.sampled_from([0, 0.15, 2]))
def test_any_pieces_give_the_segments_of_the_whole(loaded, said, data, interval):
    samples = np.concatenate([with_gaps(said[:2], hiss(1.5))[0], with_gaps(said[2:3], np.zeros(RATE, np.int16))[0]])
    stream = loaded.stream(interval=interval)
    text = feed(stream, data.draw(splits(samples) | st.just(np.array_split(samples, 900))))
    assert text == " ".join(text for _, _, text in said[:3])
    assert stream.segments == list(loaded.segments(samples))


@pytest.mark.parametrize("gap", [hiss(1.3), hiss(40), np.zeros(RATE, np.int16)], ids=["pause", "long", "muted"])
def test_silence_ends_a_segment_and_offline_decoding_agrees(model, loaded, said, gap):
    samples, times = with_gaps(said[:3], gap)
    stream = loaded.stream()
    ended = [segment for piece in np.array_split(samples, 50) for segment in stream.accept(piece)]
    assert [segment.text for segment in ended] == [text for _, _, text in said[:3]]
    np.testing.assert_allclose([segment[:2] for segment in ended], times, atol=0.35)
    assert stream.current() == ""
    soundfile.write("long.wav", samples, RATE)
    write("data/wav.scp", {"long": "long.wav"})
    subtools("asr", "decode", model, "data", "out")
    assert table("out/text")["long"] == stream.partial() == stream.finish()


def test_the_search_gets_the_very_same_outputs_from_any_pieces(loaded, said, monkeypatch):
    """An 8-bit network turns a difference in the last bit of a feature into one that can change a word."""
    runs, accept = [], Segmenter.accept
    monkeypatch.setattr(Segmenter, "accept", lambda self, outputs: runs[-1].append(outputs) or accept(self, outputs))
    for pieces in (1, 7, 50, 400):
        runs.append([])
        feed(loaded.stream(interval=0), np.array_split(with_gaps(said[:2], hiss(1.5))[0], pieces))
        np.testing.assert_allclose(np.concatenate(runs[-1]), np.concatenate(runs[0]), atol=1e-4, rtol=0)


def test_a_long_sound_is_no_pause_however_short_pauses_are(model):
    recogniser = load(model, pause=0.1)
    outputs = np.zeros((60, recogniser.graph.num_outputs), np.float32)
    units = [Biphones.read(model).unit("SIL", "d"), Biphones.read(model).unit("d", "SIL")]
    outputs[np.arange(60), np.repeat([2 * unit + part for unit in units for part in (0, 1)], [1, 39, 1, 19])] = 10
    assert Segmenter(recogniser.graph, 0.03).accept(outputs) == [(0, pytest.approx(1.3, abs=0.11), "d")]


def test_words_come_while_they_are_spoken(loaded, said):
    _, samples, text = max(said, key=lambda utterance: len(utterance[2]))
    stream, seen = loaded.stream(interval=0), []
    for piece in np.array_split(samples, 40):
        stream.accept(piece)
        seen.append(stream.partial())
    assert {" ".join(text.split()[:count]) for count in range(len(text.split()))} <= set(seen)


def test_memory_stays_flat_through_speech_without_a_pause(loaded, said):
    samples, text = np.concatenate([part[1] for part in said]), " ".join(part[2] for part in said)
    stream, peaks = loaded.stream(), []
    tracemalloc.start()
    for _ in range(2):
        tracemalloc.reset_peak()
        for _ in range(12):
            stream.accept(samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    errors = count_errors({"all": " ".join([text] * 24)}, {"all": stream.finish()})
    assert errors.insertions == errors.deletions == 0 and errors.rate < 3
    assert peaks[1] < 1.05 * peaks[0] and max(end - start for start, end, _ in stream.segments) <= 30
    assert all(earlier.end <= later.start for earlier, later in itertools.pairwise(stream.segments))


def test_a_pause_inside_a_sentence_that_cannot_end_there(recogniser, model, said):
    """With a grammar of one sentence."""
    parts = said[:2]
    words = " ".join(text for _, _, text in parts).split()
    spellings = {f"w{number}": " ".join(word) for number, word in enumerate(words)}
    write("lexicon", spellings)
    names = ["<s>", *spellings, "</s>"]
    unigrams = "".join(f"-99 {name} -99\n" for name in names)
    bigrams = "".join(f"0 {first} {second}\n" for first, second in itertools.pairwise(names))
    counts = f"ngram 1={len(names)}\nngram 2={len(names) - 1}"
    Path("lm").write_text(f"\\data\\\n{counts}\n\\1-grams:\n{unigrams}\\2-grams:\n{bigrams}\\end\\\n")
    subtools("asr", "lang", "--lexicon=lexicon", "lang")
    subtools("asr", "graph", model, "lang", "lm", "--out=graph")
    segments = load(model, graph="graph").segments(with_gaps(parts, hiss(2))[0])
    assert [segment.text for segment in segments] == [" ".join(spellings)]


@given(is_muted=st.lists(st.sampled_from([False] * 6 + [True]), max_size=60), data=st.data())
def test_only_digital_silence_and_its_edges_are_left_out(loaded, is_muted, data):
    silence, finder = loaded.extractor([np.zeros(400)]).frames[0], SoundFinder(loaded.model.frontend)
    frames = np.where(
        np.array(is_muted, bool)[:, None], silence, loaded.extractor([hiss(1) / 50]).frames[: len(is_muted)]
    )
    stretches, times = [stretch for piece in data.draw(splits(frames)) for stretch in finder.accept(piece)], []
    for time, kept in [*stretches, finder.finish()]:
        assert np.array_equal(kept, frames[time : time + len(kept)])
        times += range(time, time + len(kept))
    assert times == [time for time in range(len(frames)) if not any(is_muted[max(time - 3, 0) : time + 4])]


def test_a_model_that_was_trained_on_digital_silence_hears_it(loaded):
    frames = loaded.extractor([hiss(0.9), np.zeros(RATE // 8)]).frames.astype(float)
    stats = np.column_stack([[frames.sum(axis=0), (frames**2).sum(axis=0)], [len(frames), 0]])
    finder = SoundFinder(replace(loaded.model.frontend, stats=stats, extractor=None))
    assert sum(len(kept) for _, kept in [*finder.accept(frames), finder.finish()]) == len(frames)


def test_short_dropouts_change_neither_words_nor_later_times(loaded, said):
    samples, _ = with_gaps(said[:2], hiss(1.5))
    clean, zeros = list(loaded.segments(samples)), np.zeros(RATE // 5, np.int16)
    found = list(loaded.segments(np.insert(samples, np.repeat([0, RATE // 2], len(zeros)), 0)))
    assert [segment.text for segment in found] == [segment.text for segment in clean]
    np.testing.assert_allclose([segment[:2] for segment in found], np.add([s[:2] for s in clean], 0.4), atol=0.07)


def test_samples_of_any_type_and_rate(loaded, said):
    path, samples, text = said[0]
    floats, content = samples / 32768, samples.tobytes()
    assert loaded.transcribe(path) == loaded.transcribe(floats) == loaded.transcribe(samples.tolist()) == text
    assert loaded.transcribe(np.column_stack([hiss(len(samples) / RATE), samples]), channel=1) == text
    assert feed(loaded.stream(), (content[first : first + 333] for first in range(0, len(content), 333))) == text
    fast = soxr.resample(floats, RATE, 44100)
    assert feed(loaded.stream(44100), np.array_split(fast, 70)) == loaded.transcribe(fast, 44100) == text
    stream, half = loaded.stream(), len(samples) // 320
    stream.accept(fast[: half * 441], 44100)
    stream.accept(samples[half * 160 :])
    assert stream.finish() == text
    assert stream.finish() == loaded.transcribe(samples[:0]) == loaded.transcribe(samples[:100]) == ""


def test_a_bad_piece_is_refused_and_the_stream_goes_on(loaded, said):
    _, samples, text = said[0]
    stream = loaded.stream()
    stream.accept(samples[:5000])
    faults = {"reach nan": [0, np.nan], "from -1 to 1": samples * 1.0, "time, channels": samples[None]}
    for message, piece in (faults | {"uint8": np.zeros(9, np.uint8)}).items():
        with pytest.raises(UserError, match=message):
            stream.accept(piece)
    with pytest.raises(UserError, match="rate of 16 Hz"):
        stream.accept(samples, 16)
    assert feed(stream, [samples[5000:]]) == text


@pytest.mark.parametrize("form", ["WAV", "FLAC", "OGG", "MP3", "AIFF", "NIST", "W64"])
def test_a_files_bytes_are_not_taken_for_samples(loaded, said, form):
    soundfile.write(content := io.BytesIO(), said[0][1], RATE, format=form)
    with pytest.raises(UserError, match="not raw samples"):
        loaded.transcribe(content.getvalue())


def test_a_channel_that_is_not_there(model, loaded, said):
    for sound, channel in itertools.product(said[0][:2], (-1, 1)):
        with pytest.raises(UserError, match=f"no channel {channel}"):
            loaded.transcribe(sound, channel=channel)
    assert "one channel" in refused("asr", "transcribe", "--channel=1", model, "-")


def test_adaptation_carries_over_as_in_a_data_directory(recogniser, loaded, said):
    offline, stream = [], loaded.stream()

    def begin(speaker):
        offline.append(speaker)
        return FrontEndStream(loaded.model.frontend, speaker)

    for _, pieces, _ in loaded.model.frontend.through(DataDir.read(recogniser / "test"), begin):
        list(pieces)
    feed(stream, np.array_split(said[0][1], 7))
    stream = loaded.stream(speaker=stream.speaker)
    feed(stream, [said[1][1]])
    np.testing.assert_allclose(stream.speaker.cmvn, offline[2].cmvn, rtol=1e-4)
    np.testing.assert_allclose(stream.speaker.ivectors.linear, offline[2].ivectors.linear, atol=1e-3)


def test_threads_share_a_model(loaded, said):
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda part: feed(loaded.stream(interval=0), np.array_split(part[1], 30)), said * 2)
    assert list(texts) == [text for _, _, text in said * 2]


def test_transcribe_prints_text_json_and_subtitles(model, loaded, said):
    samples, _ = with_gaps(said[:2], hiss(31))
    soundfile.write(name := "é |", samples, RATE, format="FLAC")
    segments = list(loaded.segments(samples))
    assert subtools("asr", "transcribe", model, name) == f"{said[0][2]} {said[1][2]}\n"
    lines = subtools("asr", "transcribe", "--format=json", model, name).splitlines()
    assert list(map(json.loads, lines)) == [{"audio": name, **segment._asdict()} for segment in segments]
    clock = r"00:(\d\d):(\d\d),(\d\d\d)"
    cues = re.findall(
        rf"(\d)\n{clock} --> {clock}\n(.+)\n\n", subtools("asr", "transcribe", "--format=srt", model, name)
    )
    assert [(cue[0], cue[7]) for cue in cues] == [("1", said[0][2]), ("2", said[1][2])]
    assert np.dot([60, 1, 0.001], list(map(int, cues[1][4:7]))) == pytest.approx(segments[1].end)


def test_transcribe_goes_on_after_a_bad_file(model, said, monkeypatch):
    (path, _, text), content = said[0], Path(said[0][0]).read_bytes()
    Path("short.wav").write_bytes(content[:5000])
    status, out, err = run("asr", "transcribe", model, "short.wav", "touch ran |", path)
    assert (status, out) == (1, f"{path}\t{text}\n") and not Path("ran").exists()
    assert "short.wav: truncated" in err and "2 of 3 files" in err
    assert "one recording" in refused("asr", "transcribe", "--format=srt", model, path, path)
    assert "--pause" in refused("asr", "transcribe", "--pause=0", model, path)


def test_wav_on_standard_input(model, said, monkeypatch):
    def give(samples, form="WAV", edit=lambda content: content):
        soundfile.write(file := io.BytesIO(), samples, 32000, format=form)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(edit(file.getvalue()))))
        return "asr", "transcribe", model, "-"

    first, second = (soxr.resample(samples, RATE, 32000) for _, samples, _ in said[:2])
    tagged = give(first, edit=lambda content: content + b"id3 " + second.nbytes.to_bytes(4, "little") + bytes(second))
    assert subtools(*tagged) == f"{said[0][2]}\n"
    for size in (b"\0\0\0\0", b"\xff\xff\xff\x7f"):
        piped = give(first, edit=lambda content, size=size: content[:40] + size + content[44:])
        assert subtools(*piped) == f"{said[0][2]}\n"
    assert "not plain 16-bit mono" in refused(*give(np.column_stack([first, first])))
    assert "not plain 16-bit mono" in refused(*give(first, edit=lambda content: content[:30]))
    assert "not raw samples" in refused(*give(first, "FLAC"))


def test_an_interrupt_prints_the_last_words(model, said, monkeypatch):
    content = said[0][1].tobytes()
    reader = Mock(read=Mock(return_value=content[:256]), read1=Mock(side_effect=[content[256:], KeyboardInterrupt]))
    monkeypatch.setattr(sys, "stdin", Mock(buffer=reader))
    assert run("asr", "transcribe", model, "-")[:2] == (130, f"{said[0][2]}\n")


def test_standard_input_is_answered_while_it_is_open_and_without_torch(model, said):
    shutil.copytree(model, "moved")
    code = "import sys; sys.modules['torch'] = None; from subtools.cli import main; main()"
    command = [sys.executable, "-c", code, "asr", "transcribe", "--rate=32000", "moved", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(soxr.resample(np.concatenate([said[0][1], hiss(2)]), RATE, 32000).tobytes())
        process.stdin.flush()
        assert process.stdout.readline().decode() == f"{said[0][2]}\n"
        assert process.communicate(soxr.resample(said[1][1], RATE, 32000).tobytes())[0].decode() == f"{said[1][2]}\n"
    assert process.returncode == 0
