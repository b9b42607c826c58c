"""The speaker recipes from start to end, on miniatures in which each person is a pitch."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import unavailable
from helpers import RATE, ROOT, make_data, refused, subtools, table, voice, write
from recipes.test_recipes import copy_recipe, run_sh

ALONE = ["--nj=1", "--omp-num-threads=1"]
SMALL = "--set=network.layers=[{dim: 32, kernel: 3}]"


def say(path, person, take):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, voice(1.2, 100 * 1.12**person, round(100 * person) + take), RATE)
    return path


def everything_in(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")}


def test_custom_speaker_from_a_folder_for_each_speaker(tmp_path):
    corpus, recipe = Path("my 'é$voices"), copy_recipe("custom_speaker", tmp_path / "recipe")
    for person, take in np.ndindex(10, 5):
        say(corpus / f"person {person}" / ("day 2" * (take > 2)) / f"{take}.{'FLAC' if take else 'wav'}", person, take)
    before = everything_in(corpus)
    run_sh(recipe, "--corpus", corpus, *ALONE, SMALL, "--set=training.epochs=8")
    assert everything_in(corpus) == before
    speakers = {name: table(recipe / f"data/{name}/spk2utt") for name in ("train", "dev", "test")}
    assert sorted(name for names in speakers.values() for name in names) == [f"person_{n}" for n in range(10)]
    results = json.loads((recipe / "exp/xvector/results.json").read_text())["test"]
    assert results["eer"] < 10 and results["cllr"] > 0
    takes = [corpus / next(iter(speakers["dev"])).replace("_", " ") / name for name in ("0.wav", "1.FLAC")]
    assert "same speaker" in subtools("speaker", "verify", "--min-speech=0.5", recipe / "exp/xvector/model", *takes)

    # As the corpus grows, those who were trained on stay in training. If they do not, a run from that model stops.
    for person, take in np.ndindex(30, 2):
        say(corpus / f"later {person}/{take}.wav", 0, take)
    run_sh(recipe, "--corpus", corpus, "--endstage", 0)
    assert speakers["train"].keys() < table(recipe / "data/train/spk2utt").keys()
    write(recipe / "data/test/utt2spk", dict.fromkeys(table(recipe / "data/test/utt2spk"), min(speakers["train"])))
    further = ["--stage=3", "--exp=further", "--set=start_from=exp/xvector/model", SMALL]
    assert "data/test: must have new speakers" in run_sh(recipe, *further, status=1).stderr


def test_custom_speaker_leaves_out_kaldis_copies(tmp_path):
    recipe, data = copy_recipe("custom_speaker", tmp_path / "recipe"), make_data(tmp_path / "plain", speakers=6)
    for name, prefix in {"slow": "sp0.9-", "noisy": "rev1-"}.items():
        subtools("data", "copy", f"--utt-prefix={prefix}", f"--spk-prefix={prefix}", data, name)
    Path("slow/utt2uniq").unlink()
    subtools("data", "combine", "all", data, "slow", "noisy")
    assert "left out 24 copies" in run_sh(recipe, "--corpus", "all", "--endstage", 0).stderr
    kept = [utt for name in ("train", "dev", "test") for utt in table(recipe / f"data/{name}/utt2spk")]
    assert sorted(kept) == sorted(table(data / "utt2spk"))


def test_custom_speaker_from_kaldi_directories(kaldi, tmp_path):
    recipe, stage_0 = copy_recipe("custom_speaker", tmp_path / "recipe"), ("--corpus", "s5/data", "--endstage", 0)
    train = make_data(tmp_path / "s5/data/train", speakers=5)
    write(train / "wav.scp", {utt: f"data/train_audio/{utt}.wav" for utt in table(train / "wav.scp")})
    write("s5/data/test/wav.scp", {"call": say(tmp_path / "call.wav", 0, 0)})
    write("s5/data/test/segments", {"a": "call 0 0.4", "b": "call 0.4 0.8", "c": "call 0.8 -1"})
    write("s5/data/test/utt2spk", {"a": "s0", "b": "s0", "c": "y"})
    assert "must have different speakers, but share s0" in run_sh(recipe, *stage_0, status=1).stderr
    write("s5/data/test/utt2spk", {"a": "x", "b": "x", "c": "y"})
    Path("s5/data/test/trials").write_text("1 a b\r\n0 a c\r\n")
    before = everything_in("s5")
    run_sh(recipe, *stage_0[:3], 1, *ALONE)
    assert everything_in("s5") == before and (recipe / "data/test/trials").read_text() == "1 a b\n0 a c\n"
    assert [len(table(recipe / f"data/{name}/spk2utt")) for name in ("train", "dev", "test")] == [3, 2, 2]

    kaldi("""cd s5; compute-fbank-feats --num-mel-bins=80 scp:data/train/wav.scp ark,scp:f.ark,data/train/feats.scp
        compute-vad scp:data/train/feats.scp ark,scp:v.ark,data/train/vad.scp; rm data/train/wav.scp""")
    assert "6 training examples" in run_sh(recipe, *stage_0[:3], 2, *ALONE, "--set=examples.speeds=[1]").stderr
    run_sh(recipe, "--corpus", make_data(tmp_path / "other", speakers=6), "--endstage", 0)
    assert not [*recipe.glob("data/*/feats.scp"), *recipe.glob("data/*/vad.scp")]


def test_custom_speaker_refuses_corpora_that_would_mislead(tmp_path):
    recipe = copy_recipe("custom_speaker", tmp_path / "recipe")
    for person, take in np.ndindex(6, 2):
        say(Path(f"corpus/wav/{person}/{take}.wav"), person, take)
    assert "at least 6 speakers" in run_sh(recipe, "--corpus", "corpus", status=1).stderr
    assert "in its speaker's folder" in run_sh(recipe, "--corpus", "corpus/wav/0", status=1).stderr
    assert not (recipe / "data").exists()
    subtools("data", "from-folder", "corpus/wav", recipe / "data/train")
    assert "keep the corpus elsewhere" in run_sh(recipe, "--corpus", recipe / "data/train", status=1).stderr


def test_from_folder_skips_what_is_not_speech_and_names_what_it_cannot_take():
    take = say(Path("voices/Ann Lee/2024/a b.WAV"), 0, 0)
    for name in ("._a b.WAV", "notes.txt"):
        take.with_name(name).touch()
    take.with_name("up").symlink_to("../..")
    subtools("data", "from-folder", "voices", "data")
    assert table("data/utt2spk") == {"Ann_Lee-2024-a_b": "Ann_Lee"}
    assert table("data/wav.scp") == {"Ann_Lee-2024-a_b": str(take.absolute())}
    for name, message in (("a_b.flac", "rename one"), ("x\ny.wav", "line break"), ("\udce9.wav", "not UTF-8")):
        take.with_name(name).touch()
        assert message in refused("data", "from-folder", "voices", "data")
        take.with_name(name).unlink()
    say(Path("voices/Ann_Lee/c.wav"), 1, 0)
    assert "would both be the speaker Ann_Lee" in refused("data", "from-folder", "voices", "data")


@pytest.fixture
def voxceleb():
    """With the published archives' folders, names and codings."""
    if not shutil.which("ffmpeg"):
        unavailable("needs ffmpeg")
    corpus, takes = (
        Path("my 'é$corpora"),
        [f"{video}/0000{n}" for video in ("-1zcIwhmde4", "_21Uxsk56VQ") for n in (1, 2)],
    )
    vox1 = [f"id1000{person}/{take}.wav" for person in range(4) for take in takes]
    for number, utt in enumerate(vox1):
        say(corpus / "voxceleb1" / ("dev" if number < 8 else "test") / "wav" / utt, 1.5 + number // 4 * 2, number)
    for name, utts in {"veri_test2": vox1[8:], "list_test_all2": vox1, "list_test_hard2": vox1[:12]}.items():
        lines = [f"{int(a[:7] == b[:7])} {a} {b}\n" for a in utts for b in utts if a < b]
        (corpus / f"voxceleb1/{name}.txt").write_text("".join(lines))
    inputs, outputs = [], []
    for number, (person, take) in enumerate(np.ndindex(9, 4)):
        m4a = corpus / f"voxceleb2/{'test' if person % 4 == 3 else 'dev'}/aac/id0000{person}/{takes[take]}.m4a"
        m4a.parent.mkdir(parents=True, exist_ok=True)
        inputs += ["-i", say(Path(f"sources/{number}.wav"), person, take)]
        outputs += ["-map", f"{number}:a", "-movflags", "faststart", m4a]
    subprocess.run(["ffmpeg", "-nostdin", "-loglevel", "error", *inputs, *outputs], check=True)
    for name in ("noise/free-sound/noise-0", "music/fma/music-0", "speech/librivox/speech-0"):
        say(corpus / f"musan/{name}.wav", 12, len(name))
    (room := corpus / "RIRS_NOISES/simulated_rirs/smallroom/Room001").mkdir(parents=True)
    soundfile.write(room / "Room001-00001.wav", 0.5 * (-0.9) ** np.arange(200), RATE)
    return corpus


def test_voxceleb(voxceleb, tmp_path):
    recipe, m4a = copy_recipe("voxceleb", tmp_path / "my 'é$recipe"), next(voxceleb.glob("voxceleb2/dev/**/*.m4a"))
    whole = m4a.read_bytes()
    m4a.write_bytes(whole[: len(whole) * 3 // 4])
    run_sh(recipe, "--corpus", voxceleb, "--nj=2", status=1)
    assert f"{m4a}: cannot be converted" in "".join(log.read_text() for log in recipe.glob("data/log/convert*"))
    converted = {file: file.stat().st_mtime_ns for file in recipe.glob("data/wav/*/*/*")}
    assert len(converted) == 35

    m4a.write_bytes(whole)
    before = everything_in(voxceleb)
    small = ["network={name: resnet, channels: 2, blocks: [1, 1], embedding_dim: 16}", "examples.chunk_frames=60"]
    small += ["training={epochs: 2, batch_size: 16}", "optimizer.learning_rate=0.01"]
    result = run_sh(recipe, "--corpus", voxceleb, *ALONE, *(f"--set={setting}" for setting in small))
    assert "1 m4a files to convert" in result.stderr and "top 7 of 7, calibration" in result.stderr
    assert everything_in(voxceleb) == before
    assert all(file.stat().st_mtime_ns == time for file, time in converted.items())
    decoded, rate = soundfile.read(recipe / "data/wav/id00001/-1zcIwhmde4/00002.wav")
    source = soundfile.read("sources/5.wav")[0]
    assert rate == RATE and np.corrcoef(source, decoded[: len(source)])[0, 1] > 0.99
    results = json.loads((recipe / "exp/resnet34/results.json").read_text())
    assert list(results) == ["vox1_O", "vox1_E", "vox1_H"] and results["vox1_E"]["eer"] < 20

    shutil.rmtree(voxceleb / "voxceleb1/dev")
    assert "dev and test parts are needed" in run_sh(recipe, "--corpus", voxceleb, status=1).stderr
    assert "says how to get it" in run_sh(recipe, status=1).stderr


@pytest.mark.parametrize("config", sorted(ROOT.glob("egs/voxceleb/conf/*.yaml")), ids=lambda path: path.stem)
def test_voxcelebs_configs_are_valid(config):
    assert "cohort: speakers" in subtools("config", config)
