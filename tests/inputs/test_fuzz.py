"""Any damage to a file gives a result or a clear error: no traceback, abort, hang or huge allocation."""

import json
import shutil
from pathlib import Path

import kaldifst
import kaldiio
import numpy as np
import pytest
import soundfile
from fuzzing import fuzz
from helpers import RATE, ROOT, voice

from subtools import load
from subtools.api import read_model
from subtools.asr.arpa import compile_grammar, read_maybe_gzipped
from subtools.asr.lang import Lang, read_lexicon
from subtools.cli.tasks import read_config
from subtools.data import archives
from subtools.data.directory import DataDir
from subtools.data.sounds import sound_blocks
from subtools.data.trials import read_trials
from subtools.data.validate import check_contents, check_tables
from subtools.data.vectors import load_vectors
from subtools.features.extractor import FeatureExtractor
from subtools.features.options import MfccOptions
from subtools.files import read_text
from subtools.inference.export import summary
from subtools.jobs.config import QueueConfig
from subtools.speaker.scores import read_scores
from subtools.training.rank_table import RankTable

FILE, SAMPLES = Path("file"), voice(0.3)
MATRIX = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
ARPA = "\\data\\\nngram 1=4\nngram 2=2\n\n\\1-grams:\n-1 </s>\n-99 <s> -0.3\n-0.5 a -0.2\n-0.6 b\n\n"
ARPA += "\\2-grams:\n-0.2 <s> a\n-0.1 a b\n\n\\end\\\n"
RANKS = {"server_list": [{"server_id": "a", "device": [{"device_id": str(n), "rank_id": str(n)} for n in (0, 1)]}]}
TRIALS = "a b target\na c nontarget\n"
CONF = "--sample-frequency=16000\n--frame-length=25\n--frame-shift=10\n--num-mel-bins=23\n--num-ceps=13\n"
CONF += "--low-freq=20\n--high-freq=-400\n--dither=0\n--vtln-warp=1.1\n--cepstral-lifter=22\n--snip-edges=false\n"
TEXTS = {
    "trials": (TRIALS, lambda: read_trials(FILE)),
    "scores": ("a b 1.5\na c -2\n", lambda: read_scores(FILE, read_trials(Path("trials")))),
    "lexicon": ("a 0.5 x y\na(2) 1.0 x\n<unk> 1.0 spn\n", lambda: Lang.create(read_lexicon(FILE)).phones),
    "arpa": (ARPA, lambda: compile_grammar(read_maybe_gzipped(FILE), FILE, bool)),
    "feature conf": (CONF, lambda: FeatureExtractor(MfccOptions.from_conf(FILE))([SAMPLES])),
    "queue conf": (
        "command qsub -v PATH\noption mem=* -l 'mem=$0'\ndefault gpu=0\n",
        lambda: QueueConfig.parse(read_text(FILE), "file").translate("mem", "2G"),
    ),
    "rank table": (json.dumps(RANKS), lambda: RankTable.read(FILE).master),
}


def survives(file, read, count):
    read()
    assert not (fault := fuzz(file, read, range(count))), fault


@pytest.mark.parametrize("kind", TEXTS)
def test_text_files(kind):
    Path("trials").write_text(TRIALS)
    FILE.write_text(TEXTS[kind][0])
    survives(FILE, TEXTS[kind][1], 150)


@pytest.mark.parametrize("name", ["xvector.yaml", "tdnnf.yaml"])
def test_configs(name):
    FILE.write_text(read_config(ROOT / "egs/demo/conf" / name, []).to_yaml())
    survives(FILE, lambda: read_config(FILE, []).to_yaml(), 40)


@pytest.mark.parametrize("name", ["wav.scp", "segments", "utt2spk", "feats.scp", "utt2dur", "frame_shift"])
def test_data_directories(name):
    soundfile.write("a.wav", SAMPLES, RATE)
    kaldiio.save_ark("a.ark", {"u": MATRIX})
    tables = {
        "wav.scp": "r a.wav:0\n", "segments": "u r 0 0.12 0\nv r 0.2 -1\n", "utt2spk": "u s\nv s\n",
        "feats.scp": "u a.ark:2\nv a.ark:2[0:9,0:2]\n", "utt2dur": "u 0.12\nv 0.1\n", "frame_shift": "0.01\n",
    }  # fmt: skip
    for table, text in tables.items():
        Path(table).write_text(text)

    def validate():
        data = DataDir.read(Path())
        if not any(entry.endswith("|") for entry in data["wav.scp"].values()):  # Random words are not to be run.
            check_tables(data, [])
            check_contents(data)

    survives(Path(name), validate, 150)


@pytest.mark.parametrize(
    "form",
    ["WAV PCM_16", "WAVEX FLOAT", "WAV IMA_ADPCM", "NIST PCM_16", "FLAC PCM_16", "OGG VORBIS", "MP3 MPEG_LAYER_III"],
)
def test_audio(form):
    container, subtype = form.split()
    soundfile.write(FILE, SAMPLES / 32768, RATE, subtype, format=container)

    def read():
        assert all(np.isfinite(block).all() for block in sound_blocks(FILE, None, RATE))

    survives(FILE, read, 100)


@pytest.mark.parametrize("form", ["float", "double", "text", "vector", 2, 3, 5])
def test_archives(form):
    array = {"double": MATRIX.astype(float), "vector": MATRIX[0]}.get(form, MATRIX)
    method = form if isinstance(form, int) else None
    kaldiio.save_ark("file", {"u": array, "v": array}, text=form == "text", compression_method=method)

    def read():
        if form == "vector":
            assert np.isfinite(load_vectors(["u"], ["file:2"], 3, bool)).all()
        archives.Location("file", 2).shape()
        assert np.isfinite(archives.load("file:2[1:2]")).all()
        assert all(np.isfinite(found).all() for _, found in archives.read_specifier("ark:file"))

    survives(FILE, read, 150)


@pytest.mark.parametrize("name", ["model.json", "backend.safetensors", "network.onnx"])
def test_speaker_models(trained, name):
    model = shutil.copytree(trained / "exp/model", Path("model"))

    def use():
        summary(read_model(model))
        load(model, precision="fp32").verify(SAMPLES, SAMPLES, threshold=0, min_speech=0)

    survives(model / name, use, 25)


@pytest.mark.parametrize(
    "name",
    [
        *("model.json", "outputs.json", "global_cmvn.stats", "graph/graph.json", "graph/words.txt", "graph/HCLG.fst"),
        *(f"extractor/{name}" for name in ("final.ie", "final.dubm", "final.mat", "global_cmvn.stats", "splice_opts")),
        "vector FST",
    ],
)
def test_recognition_models(recogniser, name):
    model = shutil.copytree(recogniser / "exp/model", Path("model"))
    if name == "vector FST":
        path = str(model / (name := "graph/HCLG.fst"))
        kaldifst.StdVectorFst(kaldifst.StdFst.read(path)).write(path)

    def use():
        summary(read_model(model))
        load(model).transcribe(SAMPLES)

    survives(model / name, use, 15)
