import hashlib
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import ROOT, arrays, assert_same_arrays, refused, script, subtools, table, write

from subtools.data.directory import DataDir
from subtools.ivector.extract import pseudo_speakers

CLOSE = 0.002  # Relative RMS of the worst utterance.


def extract(data, extractor, *flags):
    subtools("ivector", "extract", "--compress", "false", *flags, data, extractor, "out")
    return arrays("out/ivector_online.scp")


@pytest.fixture
def copy(kaldis_extractor, tmp_path):
    return shutil.copytree(kaldis_extractor, tmp_path / "extractor")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--max-count=20",
        "--max-count=100 --max-remembered-frames=5000",
        "--max-remembered-frames=0",
        "--ivector-period=1",
        "--ivector-period=7 --posterior-scale=0.5",
        "--ivector-period=1500",
        "--num-gselect=2 --min-post=0.2",
        "--num-gselect=50 --min-post=0",
    ],
)
def test_agrees_with_kaldi_on_kaldis_extractor(kaldis_ivectors, kaldis_extractor, test_data, flags):
    expected = kaldis_ivectors(test_data, kaldis_extractor, flags)
    assert_same_arrays(extract(test_data, kaldis_extractor, *flags.split()), expected, CLOSE)


@pytest.mark.parametrize("variant", ["normalised statistics", "variances", "no offset", "no right context"])
def test_agrees_with_kaldi_on_other_folders(kaldis_ivectors, copy, test_data, variant):
    if variant == "normalised statistics":
        (copy / "online_cmvn_iextractor").touch()
    elif variant == "variances":
        (copy / "online_cmvn.conf").write_text("# A comment.\n--norm-vars=true\n--global-frames=50\n")
    elif variant == "no offset":
        kaldiio.save_mat(str(copy / "final.mat"), kaldiio.load_mat(str(copy / "final.mat"))[:, :-1].copy())
    else:
        (copy / "splice_opts").write_text("--left-context=6 --right-context=0\n")
    assert_same_arrays(extract(test_data, copy), kaldis_ivectors(test_data, copy), CLOSE)


def test_frame_weights_agree_with_kaldi(kaldis_ivectors, kaldis_extractor, test_data, tmp_path):
    data, rng = shutil.copytree(test_data, tmp_path / "data"), np.random.default_rng(0)
    weights = {utt: rng.choice([0, 0.3, 1], len(rows)) for utt, rows in arrays(data / "feats.scp").items()}
    weights = {utt: np.append(1, values[1:]).astype(np.float32) for utt, values in weights.items()}
    assert "vad.scp: no such file" in refused("ivector", "extract", "--use-vad", data, kaldis_extractor, "out")
    kaldiio.save_ark(str(data / "vad.ark"), weights, scp=str(data / "vad.scp"))
    expected = kaldis_ivectors(data, kaldis_extractor, f"--frame-weights-rspecifier=scp:{data}/vad.scp")
    assert_same_arrays(extract(data, kaldis_extractor, "--use-vad"), expected, CLOSE)


def test_real_speech_agrees_with_kaldi(kaldi, kaldis_ivectors, corpora, tmp_path):
    files = sorted((corpora / "speechocean762/WAVE").glob("*/*.WAV"))[:200:2]
    write("data/wav.scp", {file.stem: file for file in files})
    write("data/utt2spk", {file.stem: file.parent.name for file in files})
    subtools("feats", "mfcc", "--num-mel-bins=40", "--num-ceps=40", data := tmp_path / "data")
    kaldi(f"'{ROOT}/benchmarks/kaldi_extractor.sh' data 24 30 kaldi")
    subtools("ivector", "train", "--num-gauss=24", "--ivector-dim=30", data, "ours")
    for folder in (tmp_path / "kaldi", tmp_path / "ours"):
        expected = kaldis_ivectors(data, folder, "--max-count=100")
        assert_same_arrays(extract(data, folder, "--max-count=100"), expected, 0.02)


def test_the_step_takes_kaldis_arguments(kaldi, kaldis_ivectors, kaldis_extractor, test_data):
    flags = ["--nj", 2, "--cmd", ROOT / "utils/run.pl", "--stage", 0, "--ivector-period", 5, "--max-count", 30]
    script("steps/online/nnet2/extract_ivectors_online.sh", *flags, test_data, kaldis_extractor, "my out")
    kaldi("copy-feats 'scp:my out/ivector_online.scp' ark:read.ark")
    expected = kaldis_ivectors(test_data, kaldis_extractor, "--ivector-period=5 --max-count=30")
    assert_same_arrays(arrays("read.ark"), expected, 0.02)
    assert Path("my out/ivector_period").read_text() == "5\n"
    md5 = hashlib.md5((kaldis_extractor / "final.ie").read_bytes()).hexdigest()
    assert Path("my out/final.ie.id").read_text() == f"{md5}\n"


def test_pseudo_speakers_start_afresh(kaldis_ivectors, kaldis_extractor, test_data, tmp_path):
    utts = list(table(test_data / "utt2spk"))
    write("pairs", {f"p{index:02}": " ".join(utts[index : index + 2]) for index in range(0, len(utts), 2)})
    expected = kaldis_ivectors(test_data, kaldis_extractor, spk2utt=tmp_path / "pairs")
    assert_same_arrays(extract(test_data, kaldis_extractor, "--utts-per-spk-max", 2), expected, CLOSE)


def test_pseudo_speakers_never_mix_speakers():
    utt2spk = {"a1": "a", "a2": "a", "a3": "a", "b1": "a-1", "c1": "a-2"}
    data = pseudo_speakers(DataDir(Path(), {"utt2spk": utt2spk, "spk2gender": {"a": "f"}}), 2)
    assert sorted(data.spk2utt.values()) == [["a1", "a2"], ["a3"], ["b1"], ["c1"]]
    assert "spk2gender" not in data


def test_jobs_do_not_change_the_result_and_work_is_not_repeated(our_extractor, test_data):
    alone = extract(test_data, our_extractor)
    assert "up to date" in subtools("ivector", "extract", "--compress=false", test_data, our_extractor, "out")
    shutil.rmtree("out")
    assert_same_arrays(extract(test_data, our_extractor, "--nj", 9), alone, 0)


def test_silence_and_single_frames_are_finite(our_extractor):
    features = {"floor": np.full((3000, 13), -15.9424), "one": np.full((1, 13), 1e4), "zero": np.zeros((50, 13))}
    Path("data").mkdir()
    kaldiio.save_ark("feats.ark", features, scp="data/feats.scp")
    ivectors = extract("data", our_extractor)
    assert {utt: rows.shape for utt, rows in ivectors.items()} == {"floor": (300, 10), "one": (1, 10), "zero": (5, 10)}
    assert all(np.isfinite(rows).all() for rows in ivectors.values())


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.ones((20, 16)), "the features have dimension 16, but the i-vector extractor takes 13"),
        (np.full((20, 13), 1e30), "the i-vectors are not finite"),
    ],
)
def test_unusable_features_are_refused(our_extractor, frames, message):
    Path("data").mkdir()
    kaldiio.save_ark("feats.ark", {"utt": frames}, scp="data/feats.scp")
    assert f"data/feats.scp: utt: {message}" in refused("ivector", "extract", "data", our_extractor, "out")
    assert not Path("out/ivector_online.scp").exists()


def test_other_features_of_the_same_dimension_are_refused(data):
    subtools("feats", "mfcc", data)
    subtools("ivector", "train", "--num-gauss=2", "--ivector-dim=2", "--num-iters=1", "--ubm-iters=0", data, "ie")
    subtools("feats", "mfcc", "--dither=1", data)
    assert len(extract(data, "ie")) == 6
    subtools("feats", "fbank", "--num-mel-bins=13", data)
    assert "type=fbank, but the i-vector extractor takes mfcc" in refused("ivector", "extract", data, "ie", "out")


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--max-cont 3", "did you mean --max-count?"), ("--ivector-period 0", "--ivector-period is '0'")],
)
def test_bad_options_are_refused(flags, message):
    assert message in refused("ivector", "extract", *flags.split(), "data", "extractor", "out")
