import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, refused, subtools, table, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from subtools.asr.augment import SpecAugment
from subtools.asr.config import AsrConfig
from subtools.asr.examples import prepare
from subtools.asr.sampler import Sampler, read_example
from subtools.asr.task import AsrTask
from subtools.data.archives import load
from subtools.features.filters import liftered_dct
from subtools.features.options import FbankOptions, MfccOptions
from subtools.jobs.dispatch import Jobs

PLAIN = ["--set=frontend.cmvn=null", "--set=frontend.ivectors=null"]


@pytest.fixture
def train(recogniser):
    """The tables of the training data, to change."""
    for name in ("wav.scp", "text", "utt2spk"):
        write(f"train/{name}", table(recogniser / "train" / name))
    return Path("train")


def test_training_learns_and_keeps_the_factors_semi_orthogonal(recogniser, model):
    lines = [json.loads(line) for line in (recogniser / "exp/metrics.jsonl").read_text().splitlines()]
    assert lines[-1]["split"] == "valid" and 0 < lines[-1]["lfmmi"] < 0.08
    factors = [value for name, value in load_file(model / "weights.safetensors").items() if ".linear." in name]
    values = np.array([np.linalg.svd(factor, compute_uv=False)[[0, -1]] for factor in factors])
    assert len(factors) == 4
    assert_allclose(values[:, 0], values[:, 1], rtol=0.02)


def test_resuming_is_bit_exact(recogniser, model):
    shutil.copytree(recogniser / "exp", "exp", ignore=shutil.ignore_patterns("model"))
    max(Path("exp/checkpoints").glob("*.pt")).unlink()
    assert "resuming after step 200" in subtools("train", recogniser / "tiny.yaml", recogniser / "train", "exp")
    assert Path("exp/model/weights.safetensors").read_bytes() == (model / "weights.safetensors").read_bytes()


def test_everything_optional_can_be_switched_off(recogniser, train):
    (train / "utt2spk").unlink()
    flags = ["spec_augment=null", "network.strides=[3]", "training.precision=fp32"]
    flags += ["frontend.features={type: fbank, num_mel_bins: 12}"]
    subtools("train", *PLAIN, *(f"--set={flag}" for flag in flags), recogniser / "tiny.yaml", train, "exp")
    subtools("asr", "decode", "--graph", recogniser / "exp/model/graph", "exp/model", recogniser / "test", "out")
    assert table("out/text") == table(recogniser / "test/text")


def test_speeds_and_validation(recogniser):
    train, valid = (table(recogniser / "train/lists" / name) for name in ("asr_train", "asr_valid"))
    assert len(valid) == 5 and len(train) == 2 * (48 - 5)
    assert not {utt.removeprefix("sp0.9-") for utt in train} & valid.keys()
    for utt in train.keys() & table(recogniser / "train/text").keys():
        assert int(train[f"sp0.9-{utt}"]) == pytest.approx(int(train[utt]) / 0.9, abs=2)


def test_a_ready_extractor_is_used_if_it_fits(recogniser, model, train):
    flags = [f"--set=frontend.ivectors.extractor={model}/extractor", recogniser / "tiny.yaml", train]
    assert "UBM" not in subtools("asr", "supervision", *flags)
    assert "dimension 12" in refused("asr", "supervision", "--set=frontend.features.num_ceps=10", *flags)


def test_unusable_utterances_are_skipped_up_to_a_limit(recogniser, train):
    text, arguments = table(train / "text"), ["asr", "supervision", *PLAIN, recogniser / "tiny.yaml", train]
    soundfile.write("click.wav", np.ones(100, np.int16), RATE)
    write(train / "wav.scp", table(train / "wav.scp") | {"s0-0": "click.wav"})
    write(train / "text", text | {"s0-1": "ab " * 99, "s0-2": "", "s0-3": "unheard"})
    subtools(*arguments)
    skipped = {utt: why for file in train.glob("log/*.skipped") for utt, why in table(file).items()}
    assert skipped.keys() == {"s0-0", "s0-1", "sp0.9-s0-1"} and "too short for its transcript" in skipped["s0-1"]
    assert "over 5%" in refused(*arguments, "--set=examples.max_frames=100")
    del text["s1-1"]
    write(train / "text", text)
    assert "no transcript for s1-1" in refused(*arguments)


def test_ivectors_are_shifted_or_dropped_in_training_only(recogniser):
    overrides = ["spec_augment=null", "examples.ivector_noise=0.5", "examples.ivector_dropout=0.3"]
    config = AsrConfig.read(recogniser / "tiny.yaml", overrides)
    example = prepare(config, recogniser / "train", Jobs()).train[0]
    clean = read_example(example, config, None).ivectors
    assert_array_equal(clean[::10], load(example.ivectors))
    drawn = [read_example(example, config, np.random.default_rng(seed)).ivectors for seed in range(500)]
    offsets = np.array([ivectors - clean for ivectors in drawn if ivectors.any()])
    assert offsets.dtype == np.float32 and np.ptp(offsets, axis=1).max() < 1e-5
    assert (len(offsets) / len(drawn), offsets.std()) == pytest.approx((0.7, 0.5), abs=0.05)


@pytest.mark.parametrize("parts", [2, 3, 9])
def test_the_parts_of_a_batch_make_up_the_whole(recogniser, parts):
    config = AsrConfig.read(recogniser / "tiny.yaml")
    task = AsrTask(config, prepare(config, recogniser / "train", Jobs()))
    torch.nn.init.normal_(task.objective.network.output[-1].weight, std=0.1)
    whole, pieces = task.batch(7, 0, 1), [task.batch(7, part, parts) for part in range(parts)]
    assert sorted(utt for piece in pieces for utt in piece.ids) == sorted(whole.ids)
    assert sum(piece.size for piece in pieces) == whole.size
    losses = [task.model.eval()(0, **batch.tensors)["loss"].item() for batch in (whole, *pieces) if batch.ids]
    assert sum(losses[1:]) == pytest.approx(losses[0], rel=1e-4)


@given(frames=st.lists(st.integers(1, 500), min_size=1, max_size=200), size=st.integers(2, 20), epoch=st.integers(0, 9))
def test_an_epoch_has_each_example_once_at_most_and_leaves_out_less_than_a_batch(frames, size, epoch):
    sampler = Sampler(frames, size, buckets=4, seed=0)
    batches = [sampler.draw(epoch * sampler.epoch_steps + step) for step in range(sampler.epoch_steps)]
    assert {len(batch) for batch in batches} == {size}
    assert len(set().union(*batches)) == min(len(frames), len(batches) * size) > len(frames) - size


def test_batches_hold_similar_lengths_and_change_between_epochs():
    frames = np.random.default_rng(0).permutation(800)
    sampler = Sampler(frames, 10, buckets=8, seed=0)
    batches = np.array([sampler.draw(step) for step in range(160)])
    assert np.ptp(frames[batches], axis=1).max() < 100
    assert len(set(map(frozenset, batches))) == 160


@given(seed=st.integers(0, 999), frames=st.integers(1, 300))
def test_masking_cepstra_is_masking_the_mel_bins_behind_them(seed, frames):
    bins = np.random.default_rng(seed).standard_normal((frames, 20), np.float32)
    mfcc, augment = MfccOptions(num_mel_bins=20, num_ceps=20, use_energy=False), SpecAugment(frequency_width=0.3)
    masked = augment.masked(bins, FbankOptions(num_mel_bins=20), np.random.default_rng(seed))
    cepstra = augment.masked(bins @ liftered_dct(mfcc).T, mfcc, np.random.default_rng(seed))
    assert_allclose(cepstra, masked @ liftered_dct(mfcc).T, atol=1e-3)
    hidden = np.isclose(masked, bins.mean(axis=0), atol=1e-6)
    assert_array_equal(masked[~hidden], bins[~hidden])


def test_the_share_of_masked_frames_and_the_range_of_warps():
    rng, augment = np.random.default_rng(0), SpecAugment(frequency_masks=0, time_share=0.1, time_warp=0.2)
    feats = rng.standard_normal((20_000, 23), np.float32)
    assert (augment.masked(feats, FbankOptions(), rng) != feats).mean() == pytest.approx(0.095, abs=0.01)
    warps = [augment.warped_times(100, 90, rng) for _ in range(300)]
    assert (min(map(len, warps)), max(map(len, warps))) == (90, 120)
    assert all(times[0] == 0 and 98 <= times[-1] <= 99 and set(np.diff(times)) <= {0, 1, 2} for times in warps)
