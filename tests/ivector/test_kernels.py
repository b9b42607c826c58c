import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from subtools.ivector.posteriors import select
from subtools.ivector.projection import Projection, splice


@given(time=st.integers(3, 30), dim=st.integers(1, 9), width=st.integers(1, 3), outputs=st.integers(1, 50))
def test_a_projection_is_the_matrix_product_and_ignores_the_other_frames(time, dim, width, outputs):
    rng = np.random.default_rng(time)
    frames, matrix = rng.standard_normal((time, dim), "f"), rng.standard_normal((outputs, width * dim + 1), "f")
    projected = (project := Projection(matrix))(frames)
    assert_allclose(projected, splice(frames, width) @ matrix[:, :-1].T + matrix[:, -1], atol=1e-5)
    assert_array_equal(project(frames[1:]), projected[1:])
    assert_array_equal(project(splice(frames, width)), projected)


@given(gaussians=st.integers(1, 70), most=st.integers(1, 6))
def test_the_likeliest_gaussians_share_a_frame(gaussians, most):
    scores = np.random.default_rng(gaussians).normal(-100, 2, (20, gaussians)).astype("f")
    found, best = select(scores, most, 0), np.argsort(-scores)[:, :most]
    shares = np.exp(np.take_along_axis(scores, best, 1).astype(float))
    assert_array_equal(found.gaussians[:, :gaussians], best)
    assert_allclose(found.shares[:, :gaussians], shares / shares.sum(axis=1, keepdims=True), atol=1e-5)
