"""Estimate the parameters of a process from observed paths."""

from symgeo.engines.fitting.estimate import fit
from symgeo.engines.fitting.information import fisher_information
from symgeo.engines.fitting.posterior import parameter_posterior

__all__ = ["fisher_information", "fit", "parameter_posterior"]
