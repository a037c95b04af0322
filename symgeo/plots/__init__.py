"""Figures of paths, fields and estimates on any manifold. Matplotlib is imported on first use."""

from symgeo.plots.figures import centre, field, paths
from symgeo.plots.traces import traces

__all__ = ["centre", "field", "paths", "traces"]
