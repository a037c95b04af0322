"""Test whether residuals are independent and standard normal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from symgeo.backends.job import Array

LEVEL = 0.01
_LAGS = 5
# The tests of shape and of dependence rest on large samples.
_ENOUGH = 20


@dataclass(frozen=True)
class ResidualCheck:
    """The p-value of each test, and the residuals' autocorrelation at lags 1, 2, …"""

    pvalues: dict[str, float]
    autocorrelation: Array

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
        lag = self.autocorrelation[0]
        faults = {
            "mean": "their mean is not zero, so the drift misses a trend",
            "variance": "their variance is not one, so the noise has the wrong size",
            "shape": "they are not normal: look for outliers, jumps or rounding",
            "autocorrelation": f"their autocorrelation is {lag:.2f} at lag 1, so the paths are "
            + ("too smooth" if lag > 0 else "too rough, as with measurement error,")
            + " for this diffusion",
            "volatility": "the sizes of consecutive steps are related, unlike the model's",
        }
        found = [faults[name] for name, p in self.pvalues.items() if p * len(self.pvalues) < LEVEL]
        lines = [f"The residuals reject the model (p = {self.pvalue:.2g}: {tests})."]
        lines += [f"  - {fault}" for fault in found]
        return "\n".join([*lines, "The standard errors assume the model, so do not rely on them."])


def lagged_products(values: Array, counts: Array, lag: int) -> Array:
    """The inner products of the rows that lie `lag` apart in the same path."""
    path = np.repeat(np.arange(len(counts)), counts)
    products = np.einsum("ij,ij->i", values[lag:], values[:-lag])
    return products[path[lag:] == path[:-lag]]


def _standardised_sum(products: Array) -> float:
    return float(products.sum() / np.sqrt(products @ products + 1e-300))


def check_residuals(residuals: Array, counts: Array) -> ResidualCheck:
    """Each coordinate is tested alone, so that dependence between them cannot raise the level."""
    stats, (n, dim) = scipy.stats, residuals.shape

    def least(pvalues: Array) -> float:
        return float(min(1.0, np.size(pvalues) * np.min(pvalues)))

    squares = stats.chi2(n).cdf((residuals**2).sum(axis=0))
    pvalues = {
        "mean": least(2 * stats.norm.sf(np.abs(residuals.sum(axis=0)) / np.sqrt(n))),
        "variance": least(2 * np.minimum(squares, 1 - squares)),
    }
    if n >= _ENOUGH and residuals.std(axis=0).min() > 1e-6:
        distances = stats.kstest(residuals, stats.norm.cdf, method="asymp").pvalue
        moments = stats.skewtest(residuals).pvalue, stats.kurtosistest(residuals).pvalue
        pvalues["shape"] = least(np.array([distances, *moments]))
    lagged = [lagged_products(residuals, counts, lag) for lag in range(1, _LAGS + 1)]
    power = dim * np.mean(residuals**2) + 1e-300
    correlations = np.array([products.sum() / max(len(products), 1) / power for products in lagged])
    scores = [_standardised_sum(products) for products in lagged if len(products) >= _ENOUGH]
    if scores:
        pvalues["autocorrelation"] = float(stats.chi2(len(scores)).sf(np.square(scores).sum()))
        ranks = stats.rankdata((residuals**2).sum(axis=1))[:, None] - (n + 1) / 2
        score = _standardised_sum(lagged_products(ranks, counts, 1))
        pvalues["volatility"] = float(2 * stats.norm.sf(abs(score)))
    return ResidualCheck(pvalues, correlations)
