"""Test whether residuals are independent and standard normal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from symgeo.backends.job import Array

LEVEL = 0.01
_LAGS = 5
# The tests of shape and of dependence rest on large samples.
_ENOUGH = 20
# Residuals that come from ranks are decorrelated before they are made normal, which can leave this.
_RANK_CORRELATION = 0.05


@dataclass(frozen=True)
class ResidualCheck:
    """Each test's p-value, the autocorrelation at lags 1, 2, …, and what each failure means."""

    pvalues: dict[str, float]
    autocorrelation: Array
    causes: dict[str, str]

    @property
    def pvalue(self) -> float:
        """For all the tests together, by Bonferroni's bound."""
        return min(1.0, len(self.pvalues) * min(self.pvalues.values()))

    @property
    def rejected(self) -> bool:
        return self.pvalue < LEVEL

    def __str__(self) -> str:
        tests = ", ".join(f"{name} {p:.2g}" for name, p in self.pvalues.items())
        if not self.rejected:
            return f"The residuals are consistent with the model (p = {self.pvalue:.2g}: {tests})."
        failed = [name for name, p in self.pvalues.items() if p * len(self.pvalues) < LEVEL]
        lines = [f"The residuals reject the model (p = {self.pvalue:.2g}: {tests})."]
        lines += [f"  - {self.causes[name]}" for name in failed]
        return "\n".join([*lines, "The standard errors assume the model, so do not rely on them."])


def lagged_products(values: Array, counts: Array, lag: int) -> Array:
    """The inner products of the rows that lie `lag` apart in the same path."""
    path = np.repeat(np.arange(len(counts)), counts)
    products = np.einsum("ij,ij->i", values[lag:], values[:-lag])
    return products[path[lag:] == path[:-lag]]


def _standardised_sum(products: Array) -> float:
    return float(products.sum() / np.sqrt(products @ products + 1e-300))


def _least(pvalues: Any) -> float:
    return float(min(1.0, np.size(pvalues) * np.min(pvalues)))


def _variance(values: Array, freedom: int) -> tuple[float, str]:
    """Test that the covariance is the identity, and tell a wrong size from a wrong shape."""
    stats, (n, dim) = scipy.stats, values.shape
    covariance, squares = values.T @ values / freedom, values**2
    below = stats.chi2(freedom).cdf(squares.sum(axis=0))
    pvalues, size = 2 * np.minimum(below, 1 - below), np.trace(covariance) / dim
    wrong_size = f"their variance is {size:.3g}, not one, so the noise has the wrong size"
    if dim == 1 or n < _ENOUGH:
        return _least(pvalues), wrong_size
    upper = np.triu_indices(dim, 1)
    excess = np.maximum(np.abs(covariance) - _RANK_CORRELATION * size, 0) * freedom
    crossed = 2 * stats.norm.sf((excess / np.sqrt(squares.T @ squares + 1e-300))[upper])
    totals = squares.mean(axis=1)
    unequal = [2 * stats.norm.sf(abs(_standardised_sum(each - totals))) for each in squares.T]
    pvalue = _least([*pvalues, *crossed])
    sized = abs(size - 1) < 3 * totals.std() / np.sqrt(n)
    if not (sized or _least([*unequal, *crossed]) < LEVEL):
        return pvalue, wrong_size
    least, most = np.linalg.eigvalsh(covariance)[[0, -1]]
    cause = (
        f"their variance runs from {least:.3g} to {most:.3g} with the direction, so the noise is "
        "anisotropic in a way that the model's is not"
    )
    return pvalue, cause if sized else f"{cause}, and on average it has the wrong size"


def _dependence(correlations: Array, scores: Array) -> str:
    """Only lag 1 says how smooth the paths are, so it is blamed only if it stands out."""
    strongest = int(np.abs(scores).argmax())
    lag = 0 if scores[0] > max(2, abs(scores[strongest]) / 2) else strongest
    found = f"their autocorrelation is {correlations[lag]:.2g} at lag {lag + 1}"
    if lag:
        return f"{found}, so the drift misses a cycle, or something that changes slowly"
    fault = "too smooth" if scores[0] > 0 else "too rough, as with measurement error,"
    return f"{found}, so the paths are {fault} for this diffusion"


def check_residuals(residuals: Array, counts: Array) -> ResidualCheck:
    """Each coordinate is tested alone, so that dependence between them cannot raise the level.

    Each test is blind to the faults of those before it, so that it names a cause of its own.
    """
    stats, (n, dim) = scipy.stats, residuals.shape
    causes = {
        "mean": "their mean is not zero, so the drift misses a trend",
        "shape": "they are not normal: look for outliers, jumps or rounding",
        "volatility": "the sizes of consecutive steps are related, unlike the model's",
    }
    spreads, centred = residuals.std(axis=0), n >= _ENOUGH
    noise = np.maximum(spreads, 1) if centred else 1
    pvalues = {"mean": _least(2 * stats.norm.sf(abs(residuals.sum(axis=0)) / noise / np.sqrt(n)))}
    values = residuals - residuals.mean(axis=0) * centred
    pvalues["variance"], causes["variance"] = _variance(values, n - centred)
    if centred and spreads.min() > 1e-6:
        distances = stats.kstest(values / spreads, stats.norm.cdf, method="asymp").pvalue
        moments = stats.skewtest(values).pvalue, stats.kurtosistest(values).pvalue
        pvalues["shape"] = _least([distances, *moments])
    lagged = [lagged_products(values, counts, lag) for lag in range(1, _LAGS + 1)]
    power = dim * np.mean(values**2) + 1e-300
    correlations = np.array([products.sum() / max(len(products), 1) / power for products in lagged])
    scores = np.array([_standardised_sum(each) for each in lagged if len(each) >= _ENOUGH])
    if scores.size:
        pvalues["autocorrelation"] = float(stats.chi2(len(scores)).sf(scores @ scores))
        causes["autocorrelation"] = _dependence(correlations, scores)
        ranks = stats.rankdata((values**2).sum(axis=1))[:, None] - (n + 1) / 2
        score = _standardised_sum(lagged_products(ranks, counts, 1))
        pvalues["volatility"] = float(2 * stats.norm.sf(abs(score)))
    return ResidualCheck(pvalues, correlations, causes)
