import shutil
import struct

import numpy as np
import pytest
from helpers import assert_same_arrays, refused, relative_rms, snapshot
from hypothesis import given
from hypothesis import strategies as st

from subtools.data.objects import encode_object
from subtools.errors import UserError
from subtools.ivector.extractor import Extractor

BINARY_FILES = ["final.ie", "final.dubm", "final.mat", "global_cmvn.stats"]


@pytest.fixture
def copy(our_extractor, tmp_path):
    return shutil.copytree(our_extractor, tmp_path / "extractor")


def test_a_copy_of_kaldis_extractor_is_the_same_to_kaldi(kaldis_ivectors, kaldis_extractor, test_data, tmp_path):
    original = Extractor.read(kaldis_extractor)
    original.write(copy := tmp_path / "copy")
    assert Extractor.read(copy).id == original.id
    for name in ("final.ie", "final.mat"):
        assert snapshot(copy)[name] == snapshot(kaldis_extractor)[name]
    assert_same_arrays(kaldis_ivectors(test_data, copy), kaldis_ivectors(test_data, kaldis_extractor), 0)


def test_text_files_are_read_too(kaldi, our_extractor, copy):
    kaldi(f"""
        ivector-extractor-copy --binary=false {our_extractor}/final.ie {copy}/final.ie
        gmm-global-copy --binary=false {our_extractor}/final.dubm {copy}/final.dubm
    """)
    text, binary = Extractor.read(copy), Extractor.read(our_extractor)
    for ours, theirs in zip([*text.tables, text.ubm.inv_vars], [*binary.tables, binary.ubm.inv_vars]):
        assert relative_rms(ours, theirs) < 1e-5


@pytest.mark.parametrize("name", ["splice_opts", "splice.conf"])
def test_either_splice_file_is_enough(copy, name):
    for file in copy.glob("splice*"):
        file.unlink()
    (copy / name).write_bytes(b"\xef\xbb\xbf--left-context=2  # Earlier.\r\n\r\n--right-context=4")
    extractor = Extractor.read(copy)
    assert (extractor.left_context, extractor.right_context) == (2, 4)


@pytest.mark.parametrize("name", [*BINARY_FILES, "online_cmvn.conf", "splice_opts"])
def test_a_missing_file_is_named(copy, test_data, name):
    (copy / "splice.conf").unlink()
    (copy / name).unlink()
    assert f"{copy / name}: No such file" in refused("ivector", "extract", test_data, copy, "out")


@pytest.mark.parametrize("name", BINARY_FILES)
@given(share=st.floats(0, 1))
def test_a_truncated_file_is_named(our_extractor, copy, name, share):
    content = (our_extractor / name).read_bytes()
    (copy / name).write_bytes(content[: int(share * (len(content) - 1))])
    with pytest.raises(UserError, match=f"{name}: truncated"):
        Extractor.read(copy)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("final.ie", b"<IvectorExtractor> <w> [ ]", "final.ie: truncated"),
        ("final.ie", encode_object("<IvectorExtractor>", "<w>", np.ones((2, 2))), "--use-weights"),
        ("final.ie", b"\0B<IvectorExtractor> <w> DM " + struct.pack("<bi", 4, 2**31 - 1) * 2, "final.ie: truncated"),
        ("final.dubm", encode_object("<FullGMM>"), "final.dubm: expected <DiagGMM>, found '<FullGMM>'"),
        ("final.dubm", encode_object("<DiagGMM>", "<GCONSTS>", np.array([np.nan])), "final.dubm: the values include"),
        ("splice_opts", b"--left-context=4 --right-context=4", "final.mat: shape (40, 92) does not take 9 spliced"),
        ("splice_opts", b"--left-contxt=3", "splice_opts: unknown option --left-contxt"),
    ],
)
def test_a_wrong_file_is_named(copy, test_data, name, content, message):
    (copy / name).write_bytes(content)
    assert message in refused("ivector", "extract", test_data, copy, "out")
