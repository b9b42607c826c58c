import subprocess
import sys

import numpy as np
import pytest
from helpers import relative_rms, splits
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from subtools.errors import UserError
from subtools.ivector.extractor import Extractor
from subtools.ivector.online import OnlineIvectors
from subtools.ivector.options import ExtractOptions

FRAMES = np.random.default_rng(0).normal(5, 3, (1234, 13)).astype(np.float32)


@pytest.fixture(scope="module")
def extractor(our_extractor):
    return Extractor.read(our_extractor)


def estimate(extractor, pieces, history=None, **options):
    stream = OnlineIvectors(extractor, ExtractOptions(**options), history)
    return np.concatenate([*map(stream.accept, pieces), stream.finish()]), stream.history


@given(pieces=splits(FRAMES), period=st.sampled_from([1, 3, 10]))
def test_any_split_gives_the_same_rows_and_history(extractor, pieces, period):
    _, earlier = estimate(extractor, [FRAMES[:200] + 1])
    rows, history = estimate(extractor, pieces, earlier, ivector_period=period, max_count=50)
    whole_rows, whole_history = estimate(extractor, [FRAMES], earlier, ivector_period=period, max_count=50)
    assert_array_equal(rows, whole_rows)
    for part, whole_part in zip(history, whole_history):
        assert_array_equal(part, whole_part)


def test_a_row_comes_as_soon_as_its_right_context(extractor):
    stream = OnlineIvectors(extractor, ExtractOptions())
    assert [time for time in range(31) if len(stream.accept(FRAMES[time : time + 1]))] == [3, 13, 23]
    assert len(stream.finish()) == 1


def test_an_utterance_without_frames_gives_no_rows_and_keeps_the_history(extractor):
    _, earlier = estimate(extractor, [FRAMES[:200]])
    rows, history = estimate(extractor, [], earlier)
    assert rows.shape == (0, 10)
    assert_array_equal(history.linear, earlier.linear)


def test_the_history_of_another_extractor_is_refused(extractor):
    _, history = estimate(extractor, [FRAMES[:20]])
    with pytest.raises(UserError, match="another i-vector extractor"):
        estimate(extractor, [], history._replace(linear=np.zeros(3)))


def test_weightless_frames_leave_the_prior(extractor):
    assert not OnlineIvectors(extractor, ExtractOptions()).accept(FRAMES, np.zeros(len(FRAMES))).any()


def test_rounding_does_not_build_up_in_an_hour(extractor):
    """With --max-count, a passage that is repeated gives the same estimate however often."""
    rows, _ = estimate(extractor, [FRAMES[:600]] * 600, max_count=10)
    assert relative_rms(rows[-1], rows[len(rows) // 2 - 1]) < 1e-3


def test_nothing_imports_torch():
    code = "import sys, subtools.cli.ivector, subtools.ivector.train; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
