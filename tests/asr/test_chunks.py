import kaldiio
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import arrays, assert_same_arrays, relative_rms, subtools
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from subtools.asr.chunks import ChunkOptions, NetworkStream
from subtools.asr.frontend import Inputs
from subtools.asr.model import AsrModel
from subtools.asr.sampler import pack
from subtools.inference.engines import OnnxEngine
from subtools.inference.torch_engine import TorchEngine

AWKWARD = [1, 20, 51, 52, 418]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def loaded(recogniser):
    return AsrModel.read(recogniser / "exp/model")


@pytest.fixture(scope="module")
def engines(loaded):
    on_devices = {device: TorchEngine(loaded, torch.device(device), bf16=False) for device in DEVICES}
    return {"onnx": OnnxEngine(loaded, 1), "int8": OnnxEngine(loaded, 1, int8=True), **on_devices}


def noise(frames):
    rng = np.random.default_rng(frames)
    return Inputs(10 * rng.standard_normal((frames, 12), "f"), rng.standard_normal((-(-frames // 10), 3), "f"))


def streamed(loaded, engine, pieces, **options):
    return np.concatenate(list(NetworkStream(loaded, engine, ChunkOptions(**options)).through(pieces)))


def as_in_training(loaded, engines, inputs):
    packed = pack([Inputs(*inputs.at(np.arange(len(inputs.feats)), 10))], loaded.description.network)
    return engines["cpu"].advance(packed.feats[0], packed.ivectors[0], [])[0][: packed.lengths[0]]


@pytest.mark.parametrize("engine", ["onnx", *DEVICES])
@given(
    frames=st.sampled_from(AWKWARD) | st.integers(1, 200),
    chunk=st.integers(1, 160),
    cuts=st.lists(st.integers(0, 418), max_size=8).map(sorted),
    lag=st.integers(0, 25),
)
@example(frames=418, chunk=50, cuts=list(range(418)), lag=3)
def test_any_chunk_size_gives_the_outputs_of_training(loaded, engines, engine, frames, chunk, cuts, lag):
    inputs = noise(frames)
    rows = np.split(inputs.ivectors, [-(-max(min(cut, frames) - lag, 0) // 10) for cut in cuts])
    pieces = map(Inputs, np.split(inputs.feats, cuts), rows)
    outputs = streamed(loaded, engines[engine], pieces, frames_per_chunk=chunk)
    assert_allclose(outputs, as_in_training(loaded, engines, inputs), atol=1e-4, rtol=0)


def test_outputs_come_as_soon_as_their_context_has(loaded, engines):
    stream, inputs = NetworkStream(loaded, engines["onnx"], ChunkOptions(frames_per_chunk=6)), noise(100)
    right, count = loaded.description.network.context[1], 0
    for time in range(100):
        count += len(
            stream.accept(Inputs(inputs.feats[time : time + 1], inputs.ivectors[time // 10 :][: time % 10 == 0]))
        )
        assert count == max(0, (time - right + 3) // 6 * 2)
        assert len(stream._kept.feats) < 40


def test_lower_precision_is_close_and_int8_ignores_the_chunk_size(loaded, engines):
    inputs = noise(418)
    exact = streamed(loaded, engines["onnx"], [inputs])
    whole, chunked = (streamed(loaded, engines["int8"], [inputs], frames_per_chunk=size) for size in (600, 9))
    assert 1e-4 < relative_rms(whole, exact) < 0.1
    assert_allclose(chunked, whole, atol=1e-4)
    for device in DEVICES:
        engine = TorchEngine(loaded, torch.device(device), bf16=True)
        assert relative_rms(streamed(loaded, engine, [inputs], frames_per_chunk=50), exact) < 0.1


def write_nnet3(kaldi, loaded):
    """The same network in Kaldi's own terms, as final.raw."""
    stored = safetensors.numpy.load_file(loaded.path / "weights.safetensors")
    weights = {name.removeprefix("network."): value for name, value in stored.items()}
    lines = ["input-node name=input dim=12", "input-node name=ivector dim=3"]

    def node(name, source, component):
        lines.extend(
            [f"component name={name} {component}", f"component-node name={name} component={name} input={source}"]
        )
        return name

    def affine(name, source, matrix=None, bias=None):
        matrix = weights[f"{name}.weight"] if matrix is None else matrix
        bias = weights.get(f"{name}.bias", np.zeros(len(matrix))) if bias is None else bias
        kaldiio.save_mat(f"{name}.mat", np.column_stack([matrix, bias]))
        return node(name, source, f"type=FixedAffineComponent matrix={name}.mat")

    def norm(name, source):
        scale = (weights[f"{name}.batch.running_var"] + 1e-3) ** -0.5
        return affine(name, source, np.diag(scale), -scale * weights[f"{name}.batch.running_mean"])

    def dense(name, source):
        active = node(f"{name}.relu", affine(f"{name}.affine", source), "type=RectifiedLinearComponent dim=32")
        return norm(f"{name}.norm", active)

    def splice(source, *offsets):
        return ", ".join(f"Offset({source}, {offset})" for offset in sorted(set(offsets)))

    top = dense("first", f"Append({splice(norm('input_norm', 'input'), -1, 0, 1)}, ReplaceIndex(ivector, t, 0))")
    for number, stride in enumerate(loaded.description.network.strides):
        narrow = affine(f"layers.{number}.linear", f"Append({splice(top, -stride, 0)})")
        wide = dense(f"layers.{number}.dense", f"Append({splice(narrow, 0, stride)})")
        top = node(f"sum{number}", f"Sum(Scale(0.66, {top}), {wide})", "type=NoOpComponent dim=32")
    top = affine("output.3", norm("output.2", affine("output.1", dense("output.0", affine("prefinal", top)))))
    with open("nnet.config", "w") as file:  # noqa: PTH123
        print(*lines, f"output-node name=output input={top}", sep="\n", file=file)
    kaldi("nnet3-init nnet.config final.raw")


NNET3_COMPUTE = "nnet3-compute --use-gpu=no --frame-subsampling-factor=3 --online-ivector-period=10"


@pytest.mark.parametrize("chunk", [50, 20])
def test_an_ivector_per_chunk_gives_kaldis_outputs(kaldi, loaded, engines, chunk):
    write_nnet3(kaldi, loaded)
    inputs = {f"t{frames:03d}": noise(frames) for frames in AWKWARD}
    kaldiio.save_ark("feats.ark", {utt: feats for utt, (feats, _) in inputs.items()})
    kaldiio.save_ark("iv.ark", {utt: ivectors for utt, (_, ivectors) in inputs.items()})
    kaldi(f"{NNET3_COMPUTE} --frames-per-chunk={chunk} --online-ivectors=ark:iv.ark final.raw ark:feats.ark ark:o.ark")
    for utt, expected in arrays("o.ark").items():
        outputs = streamed(loaded, engines["onnx"], [inputs.pop(utt)], frames_per_chunk=chunk, ivector_per_chunk=True)
        assert_allclose(outputs, expected, atol=2e-4, rtol=0)
    assert not inputs


def test_compute_equals_kaldis_pipeline_from_the_audio(kaldi, recogniser, loaded):
    write_nnet3(kaldi, loaded)
    test, extractor = recogniser / "test", loaded.path / "extractor"
    kaldi(f"""
        compute-mfcc-feats --dither=0 --num-mel-bins=12 --num-ceps=12 --use-energy=false scp:{test}/wav.scp ark:raw.ark
        for speaker in s0 s1 s2; do echo $speaker $speaker-{{0,1,2}}; done > spk2utt
        ivector-extract-online2 --lda-matrix={extractor}/final.mat --global-cmvn-stats={extractor}/global_cmvn.stats \
          --cmvn-config={extractor}/online_cmvn.conf --splice-config=<(xargs -n1 < {extractor}/splice_opts) \
          --diag-ubm={extractor}/final.dubm --ivector-extractor={extractor}/final.ie ark:spk2utt ark:raw.ark ark:iv.ark
        apply-cmvn-online --spk2utt=ark:spk2utt {loaded.path}/global_cmvn.stats ark:raw.ark ark:- |
          {NNET3_COMPUTE} --online-ivectors=ark:iv.ark final.raw ark:- ark:expected.ark
    """)
    subtools("asr", "compute", "--precision=fp32", "--ivector-per-chunk", "--nj=2", loaded.path, test, "out")
    kaldi("copy-matrix scp:out/output.scp ark:read.ark")
    assert_same_arrays(arrays("read.ark"), arrays("expected.ark"), 2e-3)
