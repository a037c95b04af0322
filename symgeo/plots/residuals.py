"""Residuals against what the model says of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array
from symgeo.plots import style

_MOST_POINTS = 600


def plot_residuals(residuals: Array, autocorrelation: Array, title: str, ax: Any = None) -> Any:
    """A normal quantile plot with pointwise 99% limits, and the autocorrelation in an inset."""
    ax, ordered = style.axes(ax), np.sort(residuals, axis=None)
    n, normal = len(ordered), scipy.stats.norm
    ranks = np.arange(n)
    if n > _MOST_POINTS:
        # Even in the quantile, so that the tails keep all their points.
        even = np.linspace(-1, 1, _MOST_POINTS) * normal.isf(0.5 / n)
        ranks = np.unique((normal.cdf(even) * n).astype(int))
    expected = normal.ppf((ranks + 0.5) / n)
    limits = normal.ppf(scipy.stats.beta(ranks + 1, n - ranks).interval(0.99))
    ax.fill_between(expected, *limits, color=style.SURFACE)
    ax.plot(expected, expected, color=style.INK, linewidth=0.8)
    ax.plot(expected, ordered[ranks], ".", color=style.DATA, markersize=4)
    ax.set(xlabel="standard normal quantile", ylabel="residual", title=title)

    inset, lags = ax.inset_axes((0.12, 0.64, 0.3, 0.27)), 1 + np.arange(len(autocorrelation))
    inset.axhspan(*np.array(normal.interval(0.99)) / np.sqrt(n), color=style.SURFACE)
    inset.bar(lags, autocorrelation, width=0.5, color=style.DATA)
    inset.set_title("autocorrelation by lag", fontsize="small")
    inset.set_xticks(lags)
    inset.tick_params(labelsize="x-small")
    return ax
