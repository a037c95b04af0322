"""Diffusions on curved spaces, from a SymPy declaration to likelihood inference."""

from symgeo.declare.catalogue import (
    SE,
    SL,
    SO,
    SPD,
    Circle,
    Ellipsoid,
    Euclidean,
    FlatTorus,
    Graph,
    Hyperbolic,
    PoincareDisc,
    Projective,
    Sphere,
    Stiefel,
    Torus,
)
from symgeo.declare.combinations import Product, Quotient
from symgeo.declare.groups import MatrixGroup
from symgeo.declare.kinds import Chart, Embedding, LevelSet
from symgeo.declare.latlon import from_latlon, to_latlon
from symgeo.declare.manifold import Manifold
from symgeo.declare.processes import BrownianMotion, Diffusion, ito_correction, lie_bracket
from symgeo.declare.quantity import Quantity
from symgeo.engines.density import log_density
from symgeo.engines.simulate import simulate
from symgeo.errors import AccuracyWarning, SymgeoError, TooLargeError

__version__ = "0.1.0"

__all__ = [
    "SE",
    "SL",
    "SO",
    "SPD",
    "AccuracyWarning",
    "BrownianMotion",
    "Chart",
    "Circle",
    "Diffusion",
    "Ellipsoid",
    "Embedding",
    "Euclidean",
    "FlatTorus",
    "Graph",
    "Hyperbolic",
    "LevelSet",
    "Manifold",
    "MatrixGroup",
    "PoincareDisc",
    "Product",
    "Projective",
    "Quantity",
    "Quotient",
    "Sphere",
    "Stiefel",
    "SymgeoError",
    "TooLargeError",
    "Torus",
    "from_latlon",
    "ito_correction",
    "lie_bracket",
    "simulate",
    "to_latlon",
]
