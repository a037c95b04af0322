import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symgeo as sg
from symgeo.engines import small_matrices
from symgeo.program.linalg import raised_eigenvalues
from tests.backend_cases import kernel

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
        small_matrices.raised_eigenvalues(matrices, least, mirror)
        raised = np.maximum(np.abs(values) if mirror else values, least[:, None, None])
        assert np.allclose(matrices, lanes_last(axes * raised @ axes.mT))


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("mirror", [False, True])
def test_jacobi_rotations_raise_the_same_eigenvalues(size, mirror):
    """With ties, diagonal matrices and extreme scales. A broken matrix counts as zero."""
    rng, lanes = np.random.default_rng(size), 4000
    axes = np.linalg.qr(rng.normal(size=(lanes, size, size)))[0]
    axes[::5] = np.eye(size)
    values, least = rng.uniform(-3, 3, (lanes, 1, size)), rng.uniform(-1, 1, lanes)
    values[::2], scales = values[::2].round(), 10.0 ** rng.uniform(-80, 80, lanes)
    matrices, values[1] = lanes_last(axes * values @ axes.mT) * scales, 0
    matrices[0, 0, 1] = np.nan
    least[1], scales[1] = 0.5, 1e95

    def derive(inputs):
        return {"y": raised_eigenvalues(inputs("a", size, size), inputs("least"), mirror)}

    found = kernel(derive, "numpy")(a=matrices, least=least * scales).y / scales
    raised = np.maximum(np.abs(values) if mirror else values, least[:, None, None])
    assert np.allclose(found, lanes_last(axes * raised @ axes.mT), rtol=0, atol=1e-9)


def test_compiled_and_plain_sweeps_find_the_same_bridges():
    egg, ends = sg.Ellipsoid(1, 0.8, 0.5), ([0, 0, 0.5], [0.6, 0, -0.4])
    plain, compiled = (
        sg.guided_proposals(egg, *ends, 0.3, 20, 16, rng=0, backend=backend)
        for backend in ("numpy", "numba")
    )
    assert np.allclose(plain.log_weights, compiled.log_weights, atol=1e-4)
