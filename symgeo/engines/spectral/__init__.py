"""Transition densities on compact curves and surfaces, from the generator's eigenfunctions."""

from symgeo.engines.spectral.density import log_density, log_density_table, seconds, unavailable

__all__ = ["log_density", "log_density_table", "seconds", "unavailable"]
