"""The manual's examples. All are checked against the real options, and those that can run, run on tiny models."""

import contextlib
import importlib
import io
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kaldi_networks
import pytest
import soundfile
import tiny
import typer
import yaml
from docs.pages import PAGES, blocks, commands, name
from helpers import RATE, ROOT, make_data, script, subtools, table, voice, write

OTHER_PROGRAMS = (".", "arecord", "pip", "pytest", "uv")
LAUNCHERS = ("torchrun", "horovodrun")
TRAINING = ("recognition", "speaker")  # The fixture runs these pages.
OTHERS = [page for page in PAGES if page.stem not in (*TRAINING, "kaldi", "performance", "RESULTS")]


def parse(group, *words):
    command = typer.main.get_command(importlib.import_module(f"subtools.cli.{group}").app)
    if hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context(group, list(words), token_normalize_func=lambda word: word.replace("_", "-"))


def check_run_sh(recipe, words):
    script(recipe / "run.sh", *words, "--help")  # It comes last, so every option before it is checked.
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    values = {
        flag: [value for before, value in itertools.pairwise(words) if before == flag] for flag in ("--config", "--set")
    }
    [config] = values["--config"] or re.findall(r"^config=(\S*)", (recipe / "run.sh").read_text(), re.M)
    if config and "start_from" not in " ".join(words) + (recipe / config).read_text():
        subtools("config", recipe / config, *(f"--set={value}" for value in values["--set"]))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_have_real_options(page):
    recipe = page.parent if page.parent.parent.name == "egs" else ROOT / "egs/speechocean762"
    for words in commands(page):
        match words[words.index("subtools") :] if words[0] in LAUNCHERS else words:
            case "subtools", *rest:
                parse(*rest)
            case "cd", folder:
                recipe = ROOT / "egs" / Path(folder).name
            case "bash", path, *rest if path.endswith("run.sh") and path != "tests/run.sh":
                check_run_sh(ROOT / Path(path).parent if path.startswith("egs/") else recipe, rest)
            case ("bash" | "python", path, *_) | (path, *_) if path not in OTHER_PROGRAMS:
                assert (ROOT / path).exists() or (recipe / path).exists(), words


def run_examples(page, monkeypatch):
    for words in commands(page):
        match [re.sub(r"(queue|slurm)\.pl", "run.pl", word) for word in words]:  # No scheduler is asked.
            case "subtools", *rest:
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(voice().tobytes())))
                subtools(*rest)
            case path, *rest if path.startswith(("steps/", "utils/")):
                script(path, *rest)


def add_audio(seconds=3):
    for seed, file in enumerate(("a.wav", "b.wav", "talk.wav", "talk.flac", "talk.mp3")):
        soundfile.write(file, voice(seconds, seed=seed), RATE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What the pages speak of. The first example of each task's page trains its model."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("manual")), pytest.MonkeyPatch.context() as monkeypatch:
        for part, speakers in {"train": 5, "dev": 3, "test": 3}.items():
            source = make_data(folder / part, speakers, takes=3, seconds=1.5)
            write(
                source / "text", {utt: tiny.WORDS[number % 5] for number, utt in enumerate(table(source / "utt2spk"))}
            )
            subtools("data", "copy", f"--spk-prefix={part}-", f"--utt-prefix={part}-", source, f"data/{part}")
        subtools("data", "trials", "data/test", "data/test/trials")
        write("lexicon.txt", {word: " ".join(word) for word in tiny.WORDS})
        subtools("asr", "lm", "data/train", "lm.arpa")
        shutil.copytree(ROOT / "egs/demo/conf", "conf")
        shutil.copy(ROOT / "egs/custom_asr/conf/mfcc_hires.conf", "conf")
        Path("conf/xvector.yaml").write_text(tiny.SPEAKER.replace("checkpoint_every: 10", "checkpoint_every: 5"))
        Path("conf/tdnnf.yaml").write_text(tiny.ASR.format(lang="data/lang").replace("epochs: 25", "epochs: 2"))
        add_audio()
        for stem in TRAINING:
            run_examples(ROOT / f"docs/{stem}.md", monkeypatch)
        shutil.copytree("exp/xvector", "exp/slower")
    return folder


@pytest.mark.parametrize("page", OTHERS, ids=name)
def test_commands_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    run_examples(page, monkeypatch)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_python_runs(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {"samples": voice(3, rate=44100), "microphone": voice(2, rate=48000).reshape(20, -1)}
    for block in blocks(page, "python"):
        if "onnxruntime" not in block:  # tests/asr/test_export.py runs that one, and compares its outputs.
            exec(block, names)


def configs(page):
    for block in blocks(page, "yaml"):
        Path("example.yaml").write_text(yaml.safe_dump({"task": "speaker"} | yaml.safe_load(block)))
        yield "example.yaml"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml") and page.stem != "kaldi"], ids=name)
def test_configs_are_valid(page):
    shutil.copytree(ROOT / "egs/demo/conf", "conf")
    for config in configs(page):
        subtools("config", config)


def test_the_recipe_on_the_architecture_page(folder, tmp_path):
    subtools("recipe", "new", "mine", "--from", "custom_speaker")
    [whole] = blocks(ROOT / "docs/architecture.md", "bash")
    Path("mine/run.sh").write_text(whole)
    Path("mine/local/my_networks.py").write_text(*blocks(ROOT / "docs/architecture.md", "python"))
    Path("mine/conf/xvector.yaml").write_text(
        "task: speaker\n" + "".join(blocks(ROOT / "docs/architecture.md", "yaml"))
    )
    for file in folder.glob("train_audio/*"):
        Path("voices", file.stem[:2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, f"voices/{file.stem[:2]}")
    subprocess.run(["bash", "mine/run.sh", "--corpus=voices", "--nj=1", "--set=training.epochs=1"], check=True)
    assert "my_networks:Convolutional" in subtools("model", "info", "mine/exp/xvector/model")


def test_coming_from_kaldi(kaldi, corpora, monkeypatch, tmp_path):
    places = {"chain": "exp/chain/tdnn1a", "graph": "exp/chain/tree/graph", "extractor": "exp/nnet3/extractor"}
    for part, place in (places | {"conf": "conf"}).items():
        shutil.copytree(corpora / "kaldi-an4" / part, place)
    Path("conf/mfcc.conf").write_text("--num-ceps=13\n")
    shutil.copy(ROOT / "egs/demo/conf/vad.conf", "conf")
    Path("exp/xvector_nnet_1a").mkdir()
    kaldi_networks.initialise(kaldi_networks.xvector(13, 16, 24), Path("exp/xvector_nnet_1a/final.raw"), kaldi)
    for part in ("train", "test"):
        make_data(tmp_path / "data" / part)
    add_audio()
    run_examples(page := ROOT / "docs/kaldi.md", monkeypatch)
    for config in configs(page):
        subtools("config", config)
