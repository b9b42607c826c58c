"""Each kind of fault that fuzzing has found."""

import json
import shutil
import struct
from pathlib import Path

import kaldifst
import numpy as np
import pytest
from fuzzing import capped
from helpers import refused

from subtools.asr import fsts


@pytest.fixture
def transcribe(recogniser):
    shutil.copytree(recogniser / "exp/model", "model")
    return "asr", "transcribe", "model", recogniser / "test/s0-0.wav"


def says(message, *arguments):
    def check():
        assert message in refused(*arguments)

    assert not (fault := capped(check)), fault


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 5000], ids=["nested", "long"])
def test_json_that_python_refuses_otherwise(transcribe, text):
    Path("model/model.json").write_text(text)
    assert "model.json: damaged JSON" in refused(*transcribe)


@pytest.mark.parametrize("change", [{"outputs": 10**9}, {"network": {}}])
def test_a_description_of_another_network(transcribe, change):
    file = Path("model/model.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    says("not the network that model.json describes", *transcribe)


def test_a_probability_that_would_abort_kaldilm(recogniser, transcribe):
    Path("lm").write_text("\\data\\\nngram 1=3\n\\1-grams:\n1e308 </s>\n-99 <s>\n-1 ab\n\\end\\\n")
    says("lm:4: expected a log probability", "asr", "graph", "model", recogniser / "lang", "lm")


@pytest.mark.parametrize(
    ("signature", "place", "value"),
    [
        (fsts.CONST, 4, 1),
        (fsts.CONST, 24, 2**31 - 1),
        (fsts.VECTOR, 4, 3),
        (fsts.VECTOR, 44, 2**31 - 1),
        (fsts.VECTOR, 64, 10**6),
    ],
    ids=["symbols", "states", "vector symbols", "a state's arcs", "a destination"],
)
def test_an_fst_that_claims_more_than_it_holds(transcribe, signature, place, value):
    file = Path("model/graph/HCLG.fst")
    if signature == fsts.VECTOR:
        kaldifst.StdVectorFst(kaldifst.StdFst.read(str(file))).write(str(file))
    struct.pack_into("<i", content := bytearray(file.read_bytes()), len(signature) + place, value)
    file.write_bytes(content)
    says("HCLG.fst: the FST is truncated or damaged", *transcribe)


def test_a_graph_that_the_search_would_never_leave(transcribe):
    loop = fsts.make_arcs([0, 0, 1], 0, [-1, 0, 0], [1, 0, 0])
    fsts.write_const(fsts.Fst.build([0, 1, 0], loop, np.zeros(2)).native(), Path("model/graph/HCLG.fst"))
    says("a loop of arcs without input", *transcribe)
