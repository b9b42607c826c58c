from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subtools.data import columns
from subtools.errors import UserError

WORDS = st.lists(st.sampled_from(["a", "bb", "é%s", "1"]), min_size=2, max_size=2)
ODD = st.sampled_from([[], [], [], ["x"], ["x"] * 3, ["x"] * 5])


@given(
    rows=st.lists(st.one_of(WORDS, WORDS, ODD), max_size=12),
    gap=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", "\r\n", " \n", "\r"]),
    size=st.integers(1, 40),
)
def test_any_block_size_gives_the_columns_or_the_faulty_line(rows, gap, end, size):
    rows = [[], ["first", "line"], *rows]
    (path := Path("file")).write_bytes(("\ufeff" + end.join(map(gap.join, rows))).encode())
    faulty = [number for number, row in enumerate(rows, 1) if len(row) not in (0, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "BLOCK_BYTES", size)
        blocks = (block.columns for block in columns.read_blocks(path))
        if faulty:
            with pytest.raises(UserError, match=f"file:{faulty[0]}: "):
                columns.coded(blocks)
        else:
            read = [tuple(words[code] for code in codes) for words, codes in columns.coded(blocks)]
            assert read == list(zip(*filter(None, rows)))
