import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, make_data, refused, relative_rms, table, voice, write
from hypothesis import given
from hypothesis import strategies as st

from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.sampler import Chunk, ChunkReader
from subtools.speaker.task import SpeakerTask


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Segments of mono, stereo, 22 kHz FLAC and piped recordings; noise; and a room."""
    folder = tmp_path_factory.mktemp("chunks")
    soundfile.write(folder / "a.wav", voice(4), RATE)
    soundfile.write(folder / "b.wav", np.stack([voice(2, 150), voice(2, 200)], axis=1), RATE)
    soundfile.write(folder / "c.flac", voice(2, 170, rate=22050), 22050)
    recordings = {"a": folder / "a.wav", "b": folder / "b.wav", "c": folder / "c.flac", "d": f"cat {folder}/a.wav |"}
    write(folder / "data/wav.scp", recordings)
    segments = {"a1": "a 0 2.5", "a2": "a 2.31 -1", "b1": "b 0.2 1.9 1", "c1": "c 0.5 2", "é": "d 1 1.3"}
    write(folder / "data/segments", segments)
    write(folder / "data/utt2spk", {utt: utt[0] for utt in segments})
    write(folder / "data/utt2warp", dict.fromkeys(segments, 1) | {"a2": 1.1})
    for name, samples in {"noise": voice(3, 333), "rooms": [0.5, 0, 0.2, -0.1]}.items():
        (folder / name).mkdir()
        soundfile.write(folder / name / "x.wav", samples, RATE)
    return folder


def prepared(trained, folder, *overrides, jobs=1):
    config = SpeakerConfig.read(trained / "tiny.yaml", ["examples.speeds=[0.9, 1, 1.1]", *overrides])
    return config, prepare(config, folder / "data", Jobs(jobs))


def augment(folder):
    return f"augment={{noise: {folder}/noise, reverb: {folder}/rooms, share: 1}}"


@pytest.fixture(scope="module", params=[[], ["frontend.vad=null", "frontend.cmvn=null"]], ids=["vad and cmvn", "plain"])
def both_ways(request, trained, folder):
    settings = [[*request.param, *more] for more in ([], [augment(folder)])]
    return [
        (examples, ChunkReader(config, examples))
        for config, examples in (prepared(trained, folder, *one) for one in settings)
    ]


@given(utterance=st.integers(0, 4), place=st.floats(0, 1), length=st.integers(20, 60))
def test_clean_chunks_from_audio_are_those_of_the_archives(both_ways, utterance, place, length):
    (stored, from_archives), (examples, from_audio) = both_ways
    number = 3 * utterance + 1
    assert examples[number][:4] == stored[number][:4]
    chunk = Chunk(number, int(place * max(stored[number].frames - length, 0)), length)
    assert relative_rms(from_audio(chunk), from_archives(chunk)) < 0.05  # The archives are compressed.


@pytest.mark.parametrize("number", [0, 2, 3, 8, 9, 11])
def test_speeds_from_audio_are_those_of_the_archives(both_ways, number):
    (stored, from_archives), (examples, from_audio) = both_ways
    assert abs(examples[number].frames - stored[number].frames) <= 4
    means = [
        reader(Chunk(number, 0, listed[number].frames)).mean(axis=0)
        for listed, reader in ((examples, from_audio), (stored, from_archives))
    ]
    assert relative_rms(*means) < 0.05
    assert np.isfinite(from_audio(Chunk(number, examples[number].frames - 1, 1))).all()


def test_a_long_utterance_is_normalised_near_the_chunk(trained, folder):
    config, examples = prepared(
        trained,
        folder,
        augment(folder),
        "frontend.vad=null",
        "frontend.cmvn.type=sliding",
        "frontend.cmvn.center=true",
        "frontend.cmvn.cmn_window=60",
    )
    _, plain = prepared(trained, folder, augment(folder), "frontend.vad=null", "frontend.cmvn=null")
    window = ChunkReader(config, plain)(Chunk(1, 90, 60))
    assert relative_rms(ChunkReader(config, examples)(Chunk(1, 100, 40)), (window - window.mean(axis=0))[10:50]) < 1e-4


@pytest.mark.parametrize("kind", ["audio", "masks"])
def test_augmentation_depends_only_on_the_seed_and_the_step(trained, folder, kind):
    on, off = {"audio": ([augment(folder)], [augment(folder), "augment.share=0"]), "masks": (["spec_augment={}"], [])}[
        kind
    ]
    task, again, clean = (SpeakerTask(*prepared(trained, folder, *overrides)) for overrides in (on, on, off))
    frames = task.batch(3, 0, 1).tensors["frames"]
    assert all(torch.equal(again.batch(3, part, 2).tensors["frames"], frames[part::2]) for part in (1, 0))
    assert not any(map(torch.equal, frames, clean.batch(3, 0, 1).tensors["frames"]))
    assert torch.equal(*(next(one.validation()).tensors["frames"] for one in (task, clean)))


def test_the_number_of_jobs_changes_nothing(trained, folder):
    shutil.copytree(folder / "data", "data", ignore=shutil.ignore_patterns("data"))
    tasks = [SpeakerTask(*prepared(trained, *place, jobs=jobs)) for jobs, place in ((1, [folder]), (3, [Path()]))]
    assert tasks[0].examples.identity == tasks[1].examples.identity
    assert torch.equal(*(task.batch(0, 0, 1).tensors["frames"] for task in tasks))


def test_noise_needs_audio(trained, folder):
    data = make_data(Path("data").absolute())
    write(data / "feats.scp", dict.fromkeys(table(data / "wav.scp"), "feats.ark:9"))
    (data / "wav.scp").unlink()
    assert "added to the audio" in refused("train", trained / "tiny.yaml", data, "exp", "--set", augment(folder))
