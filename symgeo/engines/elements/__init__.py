"""Transition densities on curves and surfaces, by adaptive finite elements."""

from symgeo.engines.elements.density import log_density, seconds, unavailable
from symgeo.engines.elements.sampling import draw_ends

__all__ = ["draw_ends", "log_density", "seconds", "unavailable"]
