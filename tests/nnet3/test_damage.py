"""A damaged or hostile file gets a message: no traceback, hang or huge allocation."""

import contextlib
import re
import struct
import tracemalloc
from pathlib import Path

import kaldi_networks
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subtools.errors import UserError
from subtools.nnet3.nnet import Nnet
from subtools.nnet3.tdnnf import convert_tdnnf
from subtools.nnet3.xvector import convert_xvector

FORMS = ["chain, binary", "chain, text", "xvector, binary", "xvector, text"]
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
"""
HUGE = struct.pack("<bi", 4, 2**31 - 1)
JUNK = [
    HUGE,
    b"\x04\xff\xff\xff\xff",
    b"2147483647 ",
    b"-1",
    b"0",
    b"1e308",
    b"nan",
    b"(",
    b")",
    b"]",
    b"<",
    b"\n",
    b"",
]


@pytest.fixture(scope="module")
def files(kaldi, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("networks")):
        Path("topo").write_text(TOPOLOGY)
        kaldi_networks.initialise(kaldi_networks.tdnnf("delta", 2, 2, 3, 2, (1, 3), 2, 4), Path("chain.raw"), kaldi)
        kaldi_networks.initialise(kaldi_networks.xvector(2, 2, 2), Path("xvector, binary"), kaldi)
        kaldi("""
            gmm-init-mono topo 2 mono.mdl tree; nnet3-am-init tree topo chain.raw 'chain, binary'
            nnet3-am-copy --binary=false 'chain, binary' 'chain, text'
            nnet3-copy --binary=false 'xvector, binary' 'xvector, text'
        """)
        return {form: Path(form).read_bytes() for form in FORMS}


def convert(form, content):
    Path("final").write_bytes(content)
    tracemalloc.start()
    try:
        nnet = Nnet.read(Path("final"))
        if nnet.inputs in ({"input": 2}, {"input": 2, "ivector": 2}):  # The command holds these against its options.
            convert_tdnnf(nnet, np.zeros(2), np.ones(2)) if "chain" in form else convert_xvector(nnet)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20e6


@pytest.mark.parametrize("form", FORMS)
@given(share=st.floats(0, 1))
def test_a_truncated_file_is_refused(files, form, share):
    with pytest.raises(UserError, match=r"^final: "):
        convert(form, files[form][: int(share * (len(files[form].rstrip()) - 1))])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=100)
@given(seed=st.integers(0), junk=st.sampled_from(JUNK), cut=st.integers(0, 5))
def test_any_damage_is_refused_or_harmless(files, form, seed, junk, cut):
    rng, content = np.random.default_rng(seed), files[form]
    place = rng.choice([match.start() for match in re.finditer(rb"(?<=[ =(])\S|\x04", content)])
    with contextlib.suppress(UserError):
        convert(form, content[:place] + junk + content[place + cut :])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (rb"(?s)FM .{10}", b"FM " + HUGE * 2, "component idct: truncated"),
        (rb"(?s)<TimeOffsets> .{5}", b"<TimeOffsets> " + HUGE, "component tdnnf2.linear: truncated"),
        (rb"(?s)<NumComponents> .{5}", b"<NumComponents> " + HUGE, "expected <ComponentName>"),
        (rb"(?s)<Tuples> .{5}", b"<Tuples> " + HUGE, "damaged"),
        (rb"=idct input=input", b"=idct input=Append(idct, idct)", "recurrent or too large"),
        (rb"=idct input=input", b"=idct input=" + b"Sum(" * 100_000, "cannot read the descriptor"),
        (rb"input=tdnnf3.noop", b"input=tdnnf9.noop", "no node tdnnf9.noop"),
        (rb"(tdnnf3.dropout input=)\S+", rb"\1tdnnf3.dropout", "is its own input"),
        (rb"(?s)(tdnnf3.linear input=)\S+(.*0.66, )tdnnf2", rb"\1tdnnf3.noop\2tdnnf3", "it feeds itself"),
    ],
    ids=range(9),
)
def test_a_hostile_file_is_refused(files, old, new, message):
    with pytest.raises(UserError, match=message):
        convert("chain", re.sub(old, new, files["chain, binary"], count=1))
