"""Choose how long a step may be, from the rates that a short pilot run meets."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.stepping import Stepper
from symgeo.kernels.interface import Kernels

_PILOTS, _ROUNDS, _STEPS_A_ROUND = 64, 4, 24
# Step × rate, for a bias of about 0.001 in the mean of a smooth function of size one.
_SECOND_ORDER, _FIRST_ORDER = 0.125, 0.002


def local_rate(kernels: Kernels, x: Array, time: Array | float, draws: Array) -> Array:
    """The rate, at each point, that a step must be short against."""
    rates = kernels("pace", kernels.elliptic)(x=x, time=time, draws=draws)
    return np.sqrt(rates.curving**2 + (rates.bending / 2) ** 2 + (1.8 * rates.drifting) ** 2)


def _typical(rates: Array) -> float:
    """The root mean square, less the outliers, whose steps are cut up as they come."""
    rates = rates[np.isfinite(rates)]
    if not rates.size:
        return 0.0
    return float(np.sqrt(np.mean(np.minimum(rates, 3 * np.quantile(rates, 0.75)) ** 2)))


def default_step(stepper: Stepper, x: Array, start: float, stop: float) -> float:
    """A step length for paths from x. It does not depend on the user's random numbers."""
    kernels, rng = stepper.kernels, np.random.default_rng(0)
    x = x[:, np.linspace(0, x.shape[1] - 1, _PILOTS).astype(int)]
    life, time, rates = np.full(_PILOTS, np.inf), start, []
    order = _SECOND_ORDER if stepper.method == "geodesic" else _FIRST_ORDER
    for remaining in reversed(range(_ROUNDS + 1)):
        draws = rng.standard_normal((kernels.noise_size, _PILOTS))
        rates.append(_typical(local_rate(kernels, x, rng.uniform(start, stop, _PILOTS), draws)))
        if not remaining:
            break
        span = (stop - time) / remaining
        steps = int(np.clip(np.ceil(span * rates[-1] / 0.2), 1, _STEPS_A_ROUND))
        times = time + np.linspace(0, min(span, 0.2 * steps / (rates[-1] + 1e-300)), steps + 1)
        draws = rng.standard_normal((steps, kernels.noise_size, _PILOTS))
        moved, _, troubled, _ = stepper.scan(x, life, times, draws, keep=False)
        # A lane that jumped badly would report rates from where no path goes.
        x, time = np.where(troubled, x, moved), times[-1]
        if troubled.mean() > 0.25:
            rates.append(4 * order / (times[1] - times[0]))
    rate = float(np.sqrt(np.mean(np.square(rates))))
    if any(kernels.reach):
        # Crossings between steps are weighed as if the edge were flat and the drift constant.
        rate = max(rate, 32 * order / (stop - start))
    return order / (rate + 1e-300)
