"""Transition densities on curves and surfaces, by adaptive finite elements."""

from symgeo.engines.elements.density import log_density, seconds, unavailable

__all__ = ["log_density", "seconds", "unavailable"]
