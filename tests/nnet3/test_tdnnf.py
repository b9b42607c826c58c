import re
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import arrays, assert_same_arrays, refused, snapshot, subtools, table, write
from kaldi_networks import tdnnf

from subtools.asr.model import AsrModel

LIKE_KALDI = ("--precision", "fp32", "--ivector-per-chunk")
SMALL = {"features": 13, "ivector": 0, "dim": 24, "bottleneck": 8, "strides": (1, 0, 3), "prefinal": 10, "outputs": 14}
COMPUTE = "nnet3-compute --use-gpu=no --frame-subsampling-factor=3"


def compute(model, data, *flags):
    subtools("asr", "compute", *flags, model, data, "out")
    return arrays("out/output.scp")


def kaldis_ivectors(extractor, data, feats):
    return (
        f"tr ' ' '\\n' < {extractor}/splice_opts > splice.conf; ivector-extract-online2 --online-cmvn-iextractor=true "
        f"--cmvn-config={extractor}/online_cmvn.conf --splice-config=splice.conf --lda-matrix={extractor}/final.mat "
        f"--global-cmvn-stats={extractor}/global_cmvn.stats --diag-ubm={extractor}/final.dubm "
        f"--ivector-extractor={extractor}/final.ie ark:{data}/spk2utt {feats} ark,scp:ivectors.ark,ivectors.scp"
    )


def test_kaldis_model_gives_kaldis_outputs_and_words(kaldi, an4, an4_data, imported):
    data, inputs = an4_data / "test", "--online-ivectors=scp:ivectors.scp --online-ivector-period=10"
    kaldi(f"""
        compute-mfcc-feats --dither=0 --config={an4}/conf/mfcc_hires.conf scp:{data}/wav.scp ark,scp:raw.ark,raw.scp
        {kaldis_ivectors(an4 / "extractor", data, "scp:raw.scp")}
        apply-cmvn-online --spk2utt=ark:{data}/spk2utt {an4}/chain/global_cmvn.stats scp:raw.scp ark:feats.ark
        {COMPUTE} {inputs} {an4}/chain/final.mdl ark:feats.ark ark:outputs.ark
        latgen-faster-mapped --acoustic-scale=1 --beam=15 --lattice-beam=1 {an4}/chain/final.mdl \
          {an4}/graph/HCLG.fst ark:outputs.ark ark:- | lattice-best-path ark:- ark,t:words
    """)
    assert_same_arrays(compute(imported, data, *LIKE_KALDI), arrays("outputs.ark"), 0.01)

    symbols = {label: word for word, label in table(an4 / "graph/words.txt").items()}
    write("kaldi.txt", {utt: " ".join(map(symbols.get, labels.split())) for utt, labels in table("words").items()})
    for reference, flags in (("kaldi.txt", LIKE_KALDI), (an4 / "test_hypotheses.txt", ())):
        subtools("asr", "decode", *flags, imported, data, "decoded")
        assert float(subtools("asr", "wer", reference, "decoded").split()[1]) <= 1


@pytest.mark.parametrize(
    "shape",
    [
        {"inputs": "lda", "features": 40, "ivector": 30, "strides": (1, 1, 0, 3, 6), "bypass": 0.75},
        {"inputs": "idct", "features": 40, "ivector": 30, "strides": (0, 3), "bypass": 0},
        {"inputs": "delta", "strides": (2, 1), "bypass": 1},
        {"inputs": "plain"},
    ],
    ids=lambda shape: shape["inputs"],
)
def test_other_shapes_agree_with_kaldi(kaldi, an4, network, shape):
    """Kaldi's last chunk is short at these lengths, or it is the only one."""
    shape, rng = SMALL | shape, np.random.default_rng(0)
    command, flags = network(tdnnf(**shape)), ""
    frames = {f"t{count:03}": rng.normal(2, 9, (count, shape["features"])) for count in (1, 20, 51, 52, 418)}
    write("data/spk2utt", {utt: utt for utt in frames})
    kaldiio.save_ark("feats.ark", {utt: rows.astype(np.float32) for utt, rows in frames.items()}, "data/feats.scp")
    if shape["ivector"]:
        shutil.copy(an4 / "conf/mfcc_hires.conf", "mfcc.conf")
        command += ("--ivector-extractor", an4 / "extractor")
        kaldi(kaldis_ivectors(an4 / "extractor", "data", "scp:data/feats.scp"))
        flags = "--online-ivectors=scp:ivectors.scp --online-ivector-period=10"
    kaldi(f"{COMPUTE} {flags} final.raw scp:data/feats.scp ark:outputs.ark")
    subtools(*command)
    assert_same_arrays(compute("model", "data", *LIKE_KALDI), arrays("outputs.ark"), 1e-3)


@pytest.mark.parametrize("form", ["--binary=false", "--prepare-for-test"])
def test_other_forms_of_the_file_give_the_same_model(kaldi, an4, copy, import_an4, imported, data, form):
    kaldi(f"nnet3-am-copy {form} {an4}/chain/final.mdl {(path := copy / 'chain/final.mdl')}")
    if form == "--binary=false":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    subtools(*import_an4(copy))
    assert snapshot("model/graph") == snapshot(imported / "graph")
    expected = {utt: rows.copy() for utt, rows in compute(imported, data, *LIKE_KALDI).items()}
    assert_same_arrays(compute("model", data, *LIKE_KALDI), expected, 1e-4)


def test_priors_are_divided_out_as_in_kaldis_decoders(kaldi, an4, copy, import_an4, imported, data):
    priors = np.arange(1, 273) / np.arange(1, 273).sum()
    Path("counts").write_text(f"[ {' '.join(map(str, priors))} ]")
    kaldi(f"nnet3-am-adjust-priors {an4}/chain/final.mdl counts {copy}/chain/final.mdl")
    subtools(*import_an4(copy))
    expected = {utt: rows - np.log(priors) for utt, rows in compute(imported, data, *LIKE_KALDI).items()}
    assert_same_arrays(compute("model", data, *LIKE_KALDI), expected, 1e-4)


def test_cmvn_by_speaker_agrees_with_kaldi(kaldi, network, data):
    Path("cmvn_opts").write_text("--norm-means=true --norm-vars=true\n")
    subtools(*network(tdnnf(**SMALL)))
    write("spk2utt", {f"s{speaker}": f"s{speaker}-0 s{speaker}-1" for speaker in range(3)})
    kaldi(f"""
        compute-mfcc-feats --config=mfcc.conf scp:{data}/wav.scp ark,scp:raw.ark,raw.scp
        compute-cmvn-stats --spk2utt=ark:spk2utt scp:raw.scp ark:cmvn.ark
        apply-cmvn $(cat cmvn_opts) --utt2spk=ark:{data}/utt2spk ark:cmvn.ark scp:raw.scp ark:- |
          {COMPUTE} final.raw ark:- ark:outputs.ark
    """)
    assert_same_arrays(compute("model", data, *LIKE_KALDI), arrays("outputs.ark"), 1e-3)


def test_cmvn_by_speaker_decodes_but_is_not_live(copy, import_an4, data):
    (copy / "chain/online_cmvn").unlink()
    subtools(*import_an4(copy))
    subtools("asr", "decode", "model", data, "out")
    assert len(table("out/text")) == 6
    assert "needs all of a speaker's audio" in refused("asr", "transcribe", "model", table(data / "wav.scp")["s0-0"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"chain/online_cmvn": None, "chain/cmvn_opts": "--norm-means=false --norm-vars=false"}, None),
        ({"chain/online_cmvn": None, "chain/cmvn_opts": None, "extractor/online_cmvn_iextractor": None}, None),
        ({"conf/online_cmvn.conf": "--cmn-window=300\n--norm-vars=true"}, (300, True)),
        ({"chain/cmvn_opts": "--config conf/online_cmvn.conf --cmn-window=700\r\n"}, (700, False)),
        ({"chain/cmvn_opts": None, "chain/conf/online_cmvn.conf": "--norm-vars=true"}, (600, True)),
    ],
)
def test_cmvn_follows_the_files_beside_the_network(copy, import_an4, files, expected):
    for name, text in files.items():
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).unlink() if text is None else (copy / name).write_text(text)
    subtools(*import_an4(copy))
    cmvn = AsrModel.read(Path("model")).description.frontend.cmvn
    assert (cmvn and (cmvn.cmn_window, cmvn.norm_vars)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("conf/mfcc_hires.conf", "--num-mel-bins=40\n--num-ceps=37", "gives 37; pitch features are not supported"),
        ("conf/online_cmvn.conf", None, "cmvn_opts: it names conf/online_cmvn.conf"),
        ("chain/global_cmvn.stats", None, "chain/global_cmvn.stats: No such file"),
        ("chain/global_cmvn.stats", "[\n1 2\n3 0 ]", "the statistics have dimension 1, but the features 40"),
        ("chain/frame_subsampling_factor", "4", "frame_subsampling_factor: it is '4'"),
        ("chain/final.mdl", "<DiagGMM> ", "final.mdl: not an nnet3 model"),
        ("graph/HCLG.fst", "0 1 2 3", "HCLG.fst: not a binary OpenFst file"),
        ("graph/words.txt", "<eps> 0", "kaldi/graph/words.txt: no word for"),
        ("extractor/final.ie", None, "final.ie: No such file"),
    ],
)
def test_a_wrong_file_is_named_and_nothing_is_left(copy, import_an4, name, text, message):
    (copy / name).unlink() if text is None else (copy / name).write_text(text)
    assert message in refused(*import_an4(copy))
    assert [path.name for path in Path().iterdir()] == ["kaldi"]


def test_parts_that_do_not_belong_together_are_refused(kaldi, an4, copy, import_an4, imported, network):
    assert "it exists already" in refused(*import_an4(out=imported))
    assert "it needs --ivector-extractor" in refused(*import_an4()[:6])
    assert re.search("--mfcc-config.*--ivector-e.*--graph", refused("model", "import-kaldi", an4 / "chain", "model"))
    kaldi(f"printf '0 1 9999 1\\n1\\n' | fstcompile > {copy}/graph/HCLG.fst")
    assert "made for another model" in refused(*import_an4(copy))
    for name in ("cmvn_opts", "online_cmvn"):
        (copy / "chain" / name).unlink()
    assert "is for a model with online CMVN" in refused(*import_an4(copy))
    command = network(tdnnf(**SMALL))
    assert "--graph needs the transition model" in refused(*command, "--graph", an4 / "graph")
    assert "it takes no i-vectors" in refused(*command, "--ivector-extractor", an4 / "extractor")
    assert "takes no --vad-config" in refused(*command, "--vad-config", an4 / "conf/online_cmvn.conf")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(tdnnf3.relu type=)RectifiedLinear", r"\1Tanh", "tdnnf3.relu (TanhComponent): this type is not supported"),
        ("offsets=0,3", "offsets=-3,0", "tdnnf4.affine (TdnnComponent): the time offsets are [-3, 0] and [-3, 0]"),
        ("(offsets=0) use-bias=false", r"\1 bias-stddev=1", "tdnnf3.linear (TdnnComponent): a bottleneck with a bias"),
        ("0.66, tdnnf3.noop", "0.66, tdnnf2.noop", "the bypass around tdnnf4.affine starts at tdnnf2.noop"),
        ("0.66, tdnnf3.noop", "0.5, tdnnf3.noop", "tdnnf4.affine (TdnnComponent): its bypass scale is 0.5"),
        ("(tdnnf4.*put-dim=)8(.*)", r"\g<1>6\2", "tdnnf4.linear (TdnnComponent): its matrix is 6 x 48"),
        ("input=output.affine", "input=output-xent.log-softmax", "log-softmax (LogSoftmaxComponent) feeds the output"),
        (r"input, -1\)", "input, -40)", "input is not supported among the input layers"),
        ("lda type=FixedAffine.*", "lda type=RectifiedLinearComponent dim=39", "lda (RectifiedLinearComponent): it st"),
    ],
)
def test_another_network_is_refused_with_the_component_named(network, old, new, message):
    assert message in refused(*network(re.sub(old, new, tdnnf(**SMALL))))


def test_an_untrained_network_is_refused(kaldi, network):
    command = network(tdnnf(**SMALL))
    kaldi("nnet3-init final.config final.raw")
    assert "(BatchNormComponent): it has no statistics" in refused(*command)
