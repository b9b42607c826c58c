import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
from helpers import ROOT, refused, subtools

from subtools.files import write_text

BARE = {"PATH": os.defpath}  # No environment is active.


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for path in files}


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", [path.parent.name for path in sorted(ROOT.glob("egs/*/run.sh"))])
def test_each_recipe_is_copied_whole(name):
    subtools("recipe", "new", "mine", "--from", name)
    assert (
        contents("mine/steps") == contents(ROOT / "steps")
        and contents("mine/utils").keys() == contents(ROOT / "utils").keys()
    )
    assert contents("mine/local") == contents(ROOT / "egs" / name / "local")
    assert contents("mine/conf") == contents(ROOT / "egs" / name / "conf")
    assert "--stage" in call("mine/run.sh", "--help", env=BARE)
    assert call("bash", "-c", ". ./path.sh; command -v subtools", cwd="mine", env=BARE)


def test_mistakes():
    assert "there are aishell, an4" in refused("recipe", "new", "mine", "--from", "../utils")
    assert "cannot hold ':'" in refused("recipe", "new", "a:b", "--from", "demo")
    Path("mine").mkdir()
    Path("mine/run.sh").write_text("my own")
    assert "exists already" in refused("recipe", "new", "mine", "--from", "demo")
    assert contents(".") == {Path("mine/run.sh"): (b"my own", False)}


def copy_checkout(folder):
    left_out = shutil.ignore_patterns("__pycache__", "exp", "corpus", "*.ark")
    for name in ("subtools", "egs", "steps", "utils"):
        shutil.copytree(ROOT / name, f"{folder}/{name}", symlinks=True, ignore=left_out)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)


def install(prefix, *what):
    """The dependencies are this environment's, whose own subtools stays out of sight."""
    venv.create(prefix)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile", "--ignore-installed"]
    call(prefix / "bin/python", "-m", "pip", "install", *flags, *what, env=BARE)
    return packages


def test_the_clones_folder_does_not_hide_the_package(tmp_path):
    copy_checkout("subtools")
    install(tmp_path / "env", "--editable", "./subtools")
    assert call("env/bin/python", "-m", "subtools", "--version", env=BARE).startswith("subtools ")


def test_from_a_wheel_with_no_checkout(tmp_path):
    copy_checkout("checkout")
    Path("checkout/egs/demo/exp").mkdir()
    Path("checkout/egs/demo/exp/private.sh").touch()
    call(sys.executable, "-c", "import setuptools.build_meta as meta; meta.build_sdist('..')", cwd="checkout")
    shutil.rmtree("checkout")
    [source] = Path().glob("*.tar.gz")
    with tarfile.open(source) as archive:
        assert not [name for name in archive.getnames() if "private" in name]

    packages = install(prefix := tmp_path / "my env", source)  # pip builds the wheel.
    assert contents(packages / "subtools/shipped/utils") == contents(ROOT / "utils")
    for path in packages.glob("subtools/shipped/**/*.sh"):
        path.chmod(path.stat().st_mode & 0o555)

    call(prefix / "bin/subtools", "recipe", "new", recipe := tmp_path / "my 'é$recipe", "--from", "demo", env=BARE)
    assert contents(recipe / "local") == contents(ROOT / "egs/demo/local")
    assert (recipe / "run.sh").stat().st_mode & 0o200 and str(prefix) in (recipe / "utils/environment.sh").read_text()
    write_text(recipe / "data/test/text", "u a b\n")
    write_text(recipe / "exp/tdnnf/decode_test/text", "u a c\n")
    shutil.copy(recipe / "conf/tdnnf.yaml", recipe / "exp/tdnnf/config.yaml")
    assert "%WER 50.00" in call(recipe / "run.sh", "--config", "conf/tdnnf.yaml", "--stage", "5", env=BARE)
    assert "<bdi>b</bdi> → <bdi>c</bdi>" in (recipe / "exp/tdnnf/report.html").read_text()
    assert call(recipe / "utils/spk2utt_to_utt2spk.pl", input="s u\n", env=BARE) == "u s\n"
