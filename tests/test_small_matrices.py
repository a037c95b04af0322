import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from symgeo.engines import small_matrices

batches = given(seed=st.integers(0, 2**32 - 1), size=st.integers(1, 6), lanes=st.integers(1, 60))


def lanes_last(matrices):
    return matrices.transpose(1, 2, 0).copy()


@batches
def test_elimination_solves_and_gives_the_determinant(seed, size, lanes):
    roots, right = np.random.default_rng(seed).normal(size=(2, lanes, size, size))
    matrices = roots @ roots.mT + 0.1 * np.eye(size)
    solved, pivots = small_matrices.solve_positive(lanes_last(matrices), lanes_last(right))
    assert np.allclose(solved, lanes_last(np.linalg.solve(matrices, right)))
    assert np.allclose(pivots.prod(axis=0), np.linalg.det(matrices))


@batches
def test_the_pseudo_inverse_ignores_null_directions_at_any_scale(seed, size, lanes):
    rng = np.random.default_rng(seed)
    left, right = np.linalg.qr(rng.normal(size=(2, lanes, size, size)))[0]
    sizes = rng.uniform(0.5, 2, (lanes, 1, size)) * (rng.random((lanes, 1, size)) < 0.7)
    scales = 10.0 ** rng.uniform(-30, 30, lanes)
    matrices = left * sizes @ right
    found = small_matrices.pseudo_inverse(lanes_last(matrices) * scales, 1e-5) * scales
    # Rounding in a null direction is divided by the square of the tolerance.
    assert np.allclose(found, lanes_last(np.linalg.pinv(matrices, 1e-9)), atol=1e-4)


@batches
def test_only_the_low_eigenvalues_are_raised(seed, size, lanes):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(lanes, size, size)))[0]
    values, least = rng.uniform(-1, 5, (lanes, 1, size)), rng.uniform(0.1, 0.5, lanes)
    for mirror in (False, True):
        matrices = lanes_last(axes * values @ axes.mT)
        small_matrices.raise_eigenvalues(matrices, least, mirror)
        raised = np.maximum(np.abs(values) if mirror else values, least[:, None, None])
        assert np.allclose(matrices, lanes_last(axes * raised @ axes.mT))
