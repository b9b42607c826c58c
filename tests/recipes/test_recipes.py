import http.server
import json
import os
import re
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, subtools, table


def copy_recipe(name, folder):
    shutil.copytree(ROOT / "egs" / name, folder, symlinks=True, ignore=shutil.ignore_patterns("data", "exp", "corpus"))
    for link in ("steps", "utils"):
        (folder / link).unlink()
        (folder / link).symlink_to(ROOT / link)
    return folder


def run_sh(recipe, *arguments, status=0):
    result = subprocess.run(["bash", recipe / "run.sh", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture
def demo(tmp_path):
    return copy_recipe("demo", tmp_path / "my 'é$recipe")


def test_the_demo(demo):
    assert run_sh(demo).stdout.splitlines()[-1].startswith("EER")
    assert json.loads((demo / "exp/tdnnf/results.json").read_text())["test"]["wer"] < 5
    assert json.loads((demo / "exp/xvector/results.json").read_text())["test"]["eer"] < 10
    assert "Errors in" in (demo / "exp/tdnnf/report.html").read_text()
    assert all(part in (demo / "exp/xvector/report.html").read_text() for part in ("DET curve", ", calibration"))
    assert not set(table(demo / "data/train/spk2utt")) & set(table(demo / "data/test/spk2utt"))

    one, again, other = (demo / f"corpus/voice{name[:3]}/voice{name}.wav" for name in ("120-1", "120-2", "121-1"))
    assert "same speaker" in subtools("speaker", "verify", demo / "exp/xvector/model", one, again)
    assert "different speakers" in subtools("speaker", "verify", demo / "exp/xvector/model", one, other)
    assert (
        subtools("asr", "transcribe", demo / "exp/tdnnf/model", one) == table(demo / "data/test/text")[one.stem] + "\n"
    )

    archives = {file: file.stat().st_mtime_ns for file in demo.rglob("*.ark")}
    assert run_sh(demo).stderr.count("finished already") == 2
    assert archives == {file: file.stat().st_mtime_ns for file in demo.rglob("*.ark")}

    shutil.copy(demo / "conf/xvector.yaml", "mine.yaml")
    options = [
        "--config=mine.yaml",
        "--exp",
        "my exp",
        "--nj=3",
        "--omp-num-threads",
        1,
        "--cmd",
        "utils/run.pl --mem 1G",
    ]
    overrides = ["--set", "training.epochs=0.5", "--set=network.layers.3={dim: 32}"]
    stages = run_sh(demo, "--stage", 3, "--endstage", 4, *options, *overrides).stderr
    assert [line[:10] for line in stages.splitlines() if line.startswith("==")] == ["== Stage 3", "== Stage 4"]
    resolved = yaml.safe_load(Path("my exp/config.yaml").read_text())
    assert (resolved["training"]["epochs"], resolved["network"]["layers"][3]["dim"]) == (0.5, 32)
    assert "cpu, 1 threads" in Path("my exp/log/train.1.log").read_text()
    assert Path("my exp/xvectors_test/log/embed.3.log").exists() and not Path("my exp/results.json").exists()

    shutil.copyfile(other, one)
    for config in ("conf/xvector.yaml", "conf/tdnnf.yaml"):
        stale = run_sh(demo, "--stage=5", "--config", config, status=1).stderr
        assert "made before the audio of voice120-1 changed" in stale and "run stage 4 again" in stale


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--stage 4 --endstage 3", "--stage 4 is above --endstage 3"),
        ("--stage 6", "between 0 and 5"),
        ("--stage=x", "between 0 and 5"),
        ("--stag 1", "unknown option --stag"),
        ("--stage", "needs a value"),
        ("--restart=maybe", "true or false"),
        ("--config none.yaml", "no such file"),
        ("3", "unexpected argument"),
        ("--stage 3", "stage 2 makes it"),
        ("--stage 4", "exp/tdnnf/model is missing; stage 3 makes it"),
        ("--stage 4 --config conf/xvector.yaml --set training.epoch=1", "did you mean epochs?"),
        ("--corpus /dev/null/x", "stage 0 failed"),
    ],
)
def test_mistakes_end_the_run(demo, arguments, message):
    result = run_sh(demo, *arguments.split(), status=1)
    assert message in result.stderr and "Traceback" not in result.stderr and "Stage 5" not in result.stderr


@pytest.mark.parametrize("script", sorted(ROOT.glob("egs/*/run.sh")), ids=lambda path: path.parent.name)
def test_help_lists_every_option(script):
    listed = {
        line.split()[0] for line in run_sh(script.parent, "--help").stdout.splitlines() if line.startswith("  --")
    }
    defaults = re.findall(r"^(\w+)=", script.read_text().partition("parse_options")[0], re.MULTILINE)
    assert listed >= {f"--{name.replace('_', '-')}" for name in [*defaults, "stage", "rank_table"]} - {"--url"}


@pytest.mark.parametrize("own", ["", "config=; die() { :; }"])
def test_parse_options_in_a_users_script(own):
    Path("defaults").write_text("nj=7\nname=low\n")
    Path("s.sh").write_text(
        f"{own}\nnj=1 name= fast=false\n. '{ROOT}/utils/parse_options.sh'\necho \"$nj|$name|$fast|$*\""
    )
    output = subprocess.check_output(
        ["bash", "s.sh", "--name", '$(a) "b"', "--config", "defaults", "--fast", "true", "x", "y"]
    )
    assert output == b'7|$(a) "b"|true|x y\n'


def test_speechocean762(corpora, tmp_path):
    recipe = copy_recipe("speechocean762", tmp_path / "recipe")
    corpus = os.path.relpath(corpora / "speechocean762")
    run_sh(recipe, "--corpus", corpus, "--endstage", 0)
    assert len(table(recipe / "data/train/spk2utt")) == 125
    assert not set(table(recipe / "data/dev/spk2utt")) & set(table(recipe / "data/train_rest/spk2utt"))
    quick = ["--set", "examples.speeds=[1]", "--set", "training.epochs=2"]
    run_sh(recipe, "--corpus", corpus, "--train-set", "train_rest", "--test-set", "dev", *quick)
    assert json.loads((recipe / "exp/xvector/results.json").read_text())["dev"]["eer"] < 20


class BreaksOnce(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = Path("corpus.tar.gz").read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:] if start else content[:5000])


def test_a_download_resumes():
    Path("audio").write_bytes(content := os.urandom(20_000))
    with tarfile.open("corpus.tar.gz", "w:gz") as archive:
        archive.add("audio", "published/WAVE/audio")
    with http.server.HTTPServer(("127.0.0.1", 0), BreaksOnce) as server:
        server.starts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [ROOT / "utils/download.sh", f"http://127.0.0.1:{server.server_port}/c.tar.gz", "corpus"]
        statuses = [subprocess.call(command, env=os.environ | {"no_proxy": "*"}) for _ in range(3)]
        server.shutdown()
    assert (statuses, server.starts) == ([1, 0, 0], [0, 5000])
    assert Path("corpus/WAVE/audio").read_bytes() == content
