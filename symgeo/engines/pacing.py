"""Choose how long a step may be, from the rates that a short pilot run meets."""

from __future__ import annotations

import numpy as np

from symgeo.backends.job import Array
from symgeo.engines.stepping import Stepper
from symgeo.kernels.interface import Kernels

_PILOTS, _ROUNDS, _MAX_ROUNDS, _STEPS_A_ROUND, _PILOT_STEP = 64, 4, 24, 24, 0.2
_STEPS_TO_AN_EDGE, _MOST_STEPS, _FLAT_EDGE = 32, 4096, 0.08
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


def _survey(stepper: Stepper, x: Array, start: float, stop: float) -> tuple[Array, Array]:
    """The typical rates that pilot paths meet, and how long each of them lasts."""
    kernels, rng = stepper.kernels, np.random.default_rng(0)
    x = x[:, np.linspace(0, x.shape[1] - 1, _PILOTS).astype(int)]
    life, times, rates, haste = np.full(_PILOTS, np.inf), [start], [], 1.0
    while True:
        draws = rng.standard_normal((kernels.noise_size, _PILOTS))
        rate = _typical(local_rate(kernels, x, rng.uniform(start, stop, _PILOTS), draws))
        rates.append(rate * haste)
        falling = len(rates) > 1 and rates[-1] < 0.7 * rates[-2]
        if times[-1] >= stop or len(rates) > (_MAX_ROUNDS if falling else _ROUNDS):
            break
        span = min((stop - start) / _ROUNDS * (1 + 1e-9), stop - times[-1])
        span = min(span, _PILOT_STEP * _STEPS_A_ROUND / (rates[-1] + 1e-300))
        steps = max(int(np.ceil(span * rates[-1] / _PILOT_STEP)), 1)
        draws = rng.standard_normal((steps, kernels.noise_size, _PILOTS))
        grid = times[-1] + np.linspace(0, span, steps + 1)
        moved, left, troubled, _ = stepper.scan(x, life, grid, draws, keep=False)
        # A lane that stopped or jumped badly would report rates from where no path goes.
        sound = np.flatnonzero(~troubled & (left > 0))
        x = moved[:, np.resize(sound, _PILOTS)] if sound.size else x
        haste = 2 * haste if troubled.mean() > 0.5 else 1.0
        times.append(grid[-1])
    middles = np.convolve(times, [0.5, 0.5], "valid")
    return np.array(rates), np.diff([start, *middles, stop])


def default_step(stepper: Stepper, x: Array, start: float, stop: float) -> float:
    """A step length for paths from x. It does not depend on the user's random numbers."""
    rates, durations = _survey(stepper, x, start, stop)
    order = _FIRST_ORDER
    if stepper.method == "geodesic":
        # This scheme cuts up the few steps that meet a brief spell of high rates.
        usual = np.quantile(rates, 0.9, weights=durations, method="inverted_cdf")
        order, rates = _SECOND_ORDER, np.minimum(rates, 3 * usual)
    rate = float(np.sqrt(np.average(rates**2, weights=durations)))
    if stepper.kernels.has_drift and not stepper.kernels.elliptic:
        # A drift that only integrates the noise has no rate of its own.
        rate = max(rate, 1 / (stop - start))
    if any(stepper.kernels.reach):
        # Crossings between steps are weighed as if the edge were flat and the drift constant.
        count = (stop - start) * stepper.kernels.edge_bending.sum() / _FLAT_EDGE
        # Round a very sharp edge it is cheaper for the paths that come close to cut their steps up.
        count = max(count, _STEPS_TO_AN_EDGE) if count < _MOST_STEPS else 2 * _STEPS_TO_AN_EDGE
        rate = max(rate, count * order / (stop - start))
    return order / (rate + 1e-300)
