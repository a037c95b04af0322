"""Random rough problems under default options. `benchmarks/trials.py` runs many more."""

import pytest

from tests import trials
from tests.rough_problems import draw_problem


@pytest.mark.parametrize("call", [trials.simulate, trials.log_density, trials.bridge])
@pytest.mark.parametrize("seed", [0, 1, 3, 4, 5, 6, 7, 12, 13, 20])
def test_laws(seed, call):
    assert call(draw_problem(seed), seed) < 4


@pytest.mark.parametrize("call", [trials.diffusion_mean, trials.fit])
@pytest.mark.parametrize("seed", [0, 1, 4, 10])
@pytest.mark.slow
def test_maxima(seed, call):
    assert call(draw_problem(seed), seed) < 4
