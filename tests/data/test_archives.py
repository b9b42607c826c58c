import contextlib
import io
import pickle
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import arrays, assert_same_arrays, relative_rms, table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from subtools.data.archives import ArchiveWriter, Location, load, read_specifier, write_specifier
from subtools.data.matrices import read_array, write_array
from subtools.errors import UserError

RNG = np.random.default_rng(0)
MATRICES = {f"u{rows}": RNG.normal(5, 3, (rows, 7)).astype(np.float32) for rows in (1, 8, 9, 50, 5000)}


@pytest.mark.parametrize(
    "command",
    ["copy-feats ark:a.ark ark,t,scp:b.ark,b.scp", "copy-matrix ark:a.ark ark,scp:b.ark,b.scp"]
    + [f"copy-feats --compress --compression-method={method} ark:a.ark ark,scp:b.ark,b.scp" for method in (1, 2, 3, 5)],
)
def test_reads_what_kaldi_writes(kaldi, command):
    kaldiio.save_ark("a.ark", MATRICES)
    kaldi(f"{command}; copy-feats scp:b.scp ark:plain.ark")
    for rspecifier in ("ark:b.ark", "scp,s,cs:b.scp", "ark:cat b.ark |"):
        assert_same_arrays(dict(read_specifier(rspecifier)), arrays("plain.ark"), 1e-6)
    entry, whole = table("b.scp")["u5000"], arrays("plain.ark")["u5000"]
    assert Location.parse(entry).shape() == whole.shape
    for text, part in [("[10:19]", whole[10:20]), ("[0:4998,2:3]", whole[:4999, 2:4]), ("[4990:5001]", whole[4990:])]:
        assert_allclose(load(entry + text), part, atol=1e-5)
    with pytest.raises(UserError, match="there are 5000"):
        load(entry + "[4990:5010]")


def test_compression_is_kaldis(kaldi):
    awkward = {"flat": np.full((20, 3), -15.9, np.float32), "column": np.c_[np.zeros(30), np.arange(30)].astype("f4")}
    matrices = {key: value for key, value in MATRICES.items() if len(value) > 8} | awkward
    kaldiio.save_ark("plain.ark", matrices)
    with ArchiveWriter(Path("ours"), compress=True) as archive:
        for key, matrix in matrices.items():
            archive.write(key, matrix)
    kaldi("copy-feats ark:ours.ark ark:a.ark; copy-feats --compress ark:plain.ark ark:- | copy-feats ark:- ark:b.ark")
    assert_same_arrays(arrays("a.ark"), arrays("b.ark"), 2e-4)


@given(
    rows=st.integers(9, 300), dim=st.integers(1, 20), scale=st.sampled_from([1e-6, 1, 1e9]), order=st.sampled_from("CF")
)
def test_compression_loses_little(rows, dim, scale, order):
    matrix = np.asarray(np.random.default_rng(rows).normal(scale, scale, (rows, dim)), np.float32, order)
    write_array(stream := io.BytesIO(), matrix, compress=True)
    stream.seek(0)
    assert relative_rms(read_array(stream), matrix) < 0.01


@pytest.mark.parametrize("wspecifier", ["ark:a.ark", "ark,t:a.ark", "ark,scp:a.ark,a.scp", "ark:| cat > a.ark"])
def test_kaldi_reads_what_we_write(kaldi, wspecifier):
    with write_specifier(wspecifier) as write:
        for key, matrix in MATRICES.items():
            write(key, matrix)
    kaldi(f"copy-feats {'scp:a.scp' if 'scp' in wspecifier else 'ark:a.ark'} ark:b.ark")
    assert_same_arrays(arrays("b.ark"), MATRICES, 1e-6)


def test_doubles_and_text_as_people_type_it():
    kaldiio.save_ark("a.ark", {"m": np.eye(2), "v": np.arange(3.0)})
    assert_same_arrays(dict(read_specifier("ark:a.ark")), {"m": np.eye(2), "v": np.arange(3.0)}, 0)
    Path("t.ark").write_bytes(b"\xef\xbb\xbfv [ 0 1.5 2 ]\r\n\r\nm\t[\r\n 1 2\r\n 3 4e0 ]")
    found = dict(read_specifier("ark,t:t.ark"))
    assert_array_equal(found["v"], [0, 1.5, 2])
    assert_array_equal(found["m"], [[1, 2], [3, 4]])


class Trap:
    def __reduce__(self):
        return Path("hacked").touch, ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PKL" + pickle.dumps(Trap()), "pickled"),
        (b"\0BFV \4" + struct.pack("<i2f", 3, 1, 2), "truncated"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "truncated"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, 2**31 - 1, 2**31 - 1), "truncated"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, -1), "damaged"),
        (b"\0BFV \4" + struct.pack("<if", 1, np.nan), "NaN"),
        (b" [ 1 2\n 3 ]\n", "unequal"),
        (b" [ 1 2", "closing bracket"),
    ],
)
def test_bad_entries(content, message):
    Path("a.ark").write_bytes(b"utt " + content)
    with pytest.raises(UserError, match=f"a.ark: utt: .*{message}"):
        list(read_specifier("ark:a.ark"))
    assert not Path("hacked").exists()


@settings(max_examples=400)
@given(
    method=st.sampled_from([None, 2, 3, 5]), at=st.integers(0, 24), junk=st.binary(max_size=4), end=st.integers(1, 400)
)
def test_damage_gives_finite_values_or_a_clear_error(method, at, junk, end):
    kaldiio.save_mat(stream := io.BytesIO(), MATRICES["u9"], compression_method=method)
    content = bytearray(stream.getvalue())
    content[at : at + len(junk)] = junk
    with contextlib.suppress(UserError), np.errstate(all="ignore"):
        assert np.isfinite(read_array(io.BytesIO(content[:end]))).all()


def test_script_files_run_no_commands():
    with pytest.raises(UserError, match=r"only in wav\.scp"):
        load("touch hacked |")


def test_a_failure_leaves_the_earlier_output():
    Path("out.ark").write_text("earlier")
    with pytest.raises(UserError, match="status 1"), write_specifier("ark:out.ark") as write:
        for key, array in read_specifier("ark:echo 'a [ 1 ]'; false |"):
            write(key, array)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("out.ark", "earlier")]
