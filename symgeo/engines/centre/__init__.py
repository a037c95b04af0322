"""The centre of a sample: its estimates, its likelihood and its posterior."""

from symgeo.engines.centre.comparison import compare_means
from symgeo.engines.centre.frechet import frechet_mean
from symgeo.engines.centre.mean import diffusion_mean
from symgeo.engines.centre.posterior import mean_posterior
from symgeo.engines.centre.surface import likelihood_surface

__all__ = [
    "compare_means",
    "diffusion_mean",
    "frechet_mean",
    "likelihood_surface",
    "mean_posterior",
]
