"""The recognition recipes from start to end, on AN4 and on miniatures in which each phone is a tone."""

import functools
import http.server
import json
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import RATE, table, write
from recipes.test_recipes import copy_recipe, run_sh

WORDS = {"你好": "n i3 h ao3", "世界": "sh ix4 j ie4", "好": "h ao3", "是": "sh ix4", "你": "n i3", "介": "j ie4"}
PHONES = sorted({phone for phones in WORDS.values() for phone in phones.split()})
SMALL = [
    "--nj=1",
    "--omp-num-threads=1",
    "--set=frontend.ivectors.train={num_gauss: 4, ivector_dim: 3, pca_dim: 8, num_iters: 2}",
    "--set=examples={speeds: [1], buckets: 2}",
    "--set=spec_augment=null",
    "--set=network={dim: 64, bottleneck: 24, strides: [1, 0, 3, 3], prefinal: 32, dropout: [[0, 0]]}",
    "--set=training={epochs: 12, batch_size: 8}",
    "--set=optimizer={learning_rate: 0.01}",
]


def say(path, phones, inventory, rng):
    """Between stretches of faint noise."""
    pitches = [0, *(300 * 1.35 ** inventory.index(phone) for phone in phones), 0]
    tones = [np.sin(2 * np.pi * pitch / RATE * np.arange(rng.integers(1400, 2400))) for pitch in pitches]
    samples = 0.2 * np.concatenate(tones)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples + rng.normal(0, 0.003, len(samples)), RATE)


def pack(folder, archive, name):
    with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
        packed.add(folder, name)


def results(recipe):
    return json.loads((recipe / "exp/tdnnf/results.json").read_text())


@pytest.fixture
def server(monkeypatch):
    """Serves the folder `served`."""
    Path("served").mkdir()
    monkeypatch.setenv("no_proxy", "*")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path("served").absolute())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def make_aishell(corpus):
    """As published: an archive for each speaker, and a recording that has no transcript."""
    rng, texts = np.random.default_rng(0), {}
    (wav := corpus / "data_aishell/wav").mkdir(parents=True)
    for number, part in enumerate(["train"] * 4 + ["dev", "test"], 2):
        folder = Path("audio", part, speaker := f"S{number:04d}")
        for take in range(20 if part == "train" else 8):
            words = rng.choice(list(WORDS), rng.integers(2, 5))
            texts[utt := f"BAC009{speaker}W{take:04d}"] = " ".join(words) + "   "
            say(folder / f"{utt}.wav", " ".join(map(WORDS.get, words)).split(), PHONES, rng)
        pack(folder, wav / f"{speaker}.tar.gz", f"{part}/{speaker}")
    del texts["BAC009S0002W0000"]
    write(corpus / "data_aishell/transcript/aishell_transcript_v0.8.txt", texts)
    write(corpus / "resource_aishell/lexicon.txt", {"SIL": "sil", "<SPOKEN_NOISE>": "sil", "啊": "aa a1"} | WORDS)


def test_aishell_from_its_download(server, tmp_path):
    make_aishell(Path("published"))
    for part in ("data_aishell", "resource_aishell"):
        pack(f"published/{part}", f"served/{part}.tgz", part)
    recipe = copy_recipe("aishell", tmp_path / "my 'é$recipe")
    messages = run_sh(recipe, "--url", server, *SMALL).stderr
    assert "train: 79 utterances, and 1 without a transcript" in messages and "not trained on: 啊" in messages
    assert results(recipe)["test"]["cer"] < 10 and results(recipe)["dev"]["cer"] < 10
    assert "好" in (recipe / "exp/tdnnf/decode_test/per_utt").read_text()

    shutil.copytree("audio", "published/data_aishell/wav", dirs_exist_ok=True)  # As Kaldi's recipe leaves it.
    run_sh(recipe, "--corpus", "published", "--endstage", 0)
    assert all("published" in path for path in table(recipe / "data/test/wav.scp").values())
    assert "--corpus must be" in run_sh(recipe, "--corpus", "audio", status=1).stderr


def make_recordings(corpus, speakers, takes):
    """Letters are the tones."""
    rng = np.random.default_rng(0)
    for speaker in range(speakers):
        for take in range(takes):
            words = rng.choice(["ab", "cé", "dc", "éb"], rng.integers(2, 5))
            say(file := corpus / f"person {speaker}" / f"take {take}.flac", "".join(words), list("abcdé"), rng)
            file.with_suffix(".txt").write_bytes(("\ufeff" + " ".join(words) + "\r\n").encode())


def test_custom_asr_with_graphemes_and_then_another_language_model(tmp_path):
    make_recordings(Path("my corpus"), speakers=8, takes=10)
    Path("my corpus/person 0/take 0.txt").unlink()
    recipe = copy_recipe("custom_asr", tmp_path / "recipe")
    messages = run_sh(recipe, "--corpus", "my corpus", *SMALL).stderr
    assert "for want of a transcript: person_0-take_0" in messages and "Try it: subtools asr transcribe /" in messages
    assert results(recipe)["test"]["wer"] < 10
    speakers = [speaker for name in ("train", "dev", "test") for speaker in table(recipe / f"data/{name}/spk2utt")]
    assert sorted(speakers) == [f"person_{number}" for number in range(8)]

    # Another experiment's lexicon leaves this one's alone.
    write("lexicon", {"ab": "A B", "cé": "C E", "dc": "D C", "éb": "E B"})
    run_sh(recipe, "--stage=2", "--endstage=2", "--lexicon=lexicon", *SMALL)
    Path("my lm").write_text("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s>\n-0.3 </s>\n-0.3 abcé\n\\end\\\n")
    run_sh(recipe, "--stage", 4, "--endstage", 4, "--lm", "my lm")
    assert set(" ".join(table(recipe / "exp/tdnnf/decode_test/text").values()).split()) == {"abcé"}


def test_the_layouts_of_custom_asr(tmp_path):
    recipe = copy_recipe("custom_asr", tmp_path / "recipe")
    make_recordings(Path("corpus/train"), speakers=1, takes=10)
    say(Path("corpus/audio/long.wav"), "abcd", "abcd", np.random.default_rng(0))
    write("corpus/test/wav.scp", {"long": "audio/long.wav"})
    write("corpus/test/segments", {"x": "long 0 0.3", "y": "long 0.3 -1"})
    write("corpus/test/text", {"x": "ab", "y": "cd"})
    assert "in the training set too" in run_sh(recipe, "--corpus", "corpus", "--endstage", 0).stderr
    assert [len(table(recipe / f"data/{name}/text")) for name in ("train", "dev", "test")] == [9, 1, 2]

    shutil.rmtree("corpus/test")
    Path("corpus/audio").rename("corpus/test")
    assert "no transcript for long" in run_sh(recipe, "--corpus", "corpus", status=1).stderr
    write("corpus/test/1.trans.txt", {"long": "ab cd"})
    run_sh(recipe, "--corpus", "corpus", "--endstage", 0)
    assert table(recipe / "data/test/text") == {"long": "ab cd"} and not (recipe / "data/test/segments").exists()
    Path("corpus/test/1.trans.txt").unlink()
    shutil.copytree("corpus/test", "corpus/valid")
    Path("corpus/test/ann").mkdir()
    shutil.copy("corpus/test/long.wav", "corpus/test/ann")
    write("corpus/text", {"long": "ab"})
    assert "fits both" in run_sh(recipe, "--corpus", "corpus", status=1).stderr
    write("corpus/text", {"long": "ab", "ann-long": "cd"})
    assert "and not valid" in run_sh(recipe, "--corpus", "corpus", "--endstage", 0).stderr
    assert table(recipe / "data/test/text") == {"long": "ab", "ann-long": "cd"}
    assert "give --corpus" in run_sh(recipe, status=1).stderr
    assert "keep the corpus elsewhere" in run_sh(recipe, "--corpus", recipe / "data", status=1).stderr


def test_an4(corpora, tmp_path):
    recipe = copy_recipe("an4", tmp_path / "recipe")
    run_sh(recipe, "--corpus", corpora / "an4", "--endstage", 0)
    sizes = {name: len(table(recipe / f"data/{name}/text")) for name in ("train", "train_rest", "dev", "test")}
    assert sizes == {"train": 948, "train_rest": 759, "dev": 189, "test": 130}
    assert not set(table(recipe / "data/dev/spk2utt")) & set(table(recipe / "data/train_rest/spk2utt"))
    assert sum(len(text.split()) for text in table(recipe / "data/test/text").values()) == 773
    sets = "--train-set=train_rest", "--dev-set=dev"
    assert "LM weight" in run_sh(recipe, "--stage", 1, *sets, *SMALL, "--set=training.epochs=5").stderr
    assert results(recipe)["test"]["wer"] < 30
