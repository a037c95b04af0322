"""Geomstats on its autograd backend, with its default solvers."""

import geomstats.backend as gs
from geomstats.geometry.euclidean import Euclidean
from geomstats.geometry.riemannian_metric import RiemannianMetric
from geomstats.numerics.geodesic import ExpODESolver, LogShootingSolver

from peers.problems import hills_metric


class _Hills(RiemannianMetric):
    def __init__(self, space):
        super().__init__(space)
        self.exp_solver, self.log_solver = ExpODESolver(space), LogShootingSolver(space)

    def metric_matrix(self, base_point):
        rows = hills_metric(gs, base_point[..., 0], base_point[..., 1])
        return gs.stack([gs.stack(row, axis=-1) for row in rows], axis=-1)


def _metric():
    plane = Euclidean(2, equip=False)
    plane.equip_with_metric(_Hills)
    return plane.metric


def exp(x, v):
    metric, x, v = _metric(), gs.array(x), gs.array(v)
    return lambda: metric.exp(v, x)


def log(x, y):
    metric, x, y = _metric(), gs.array(x), gs.array(y)
    return lambda: metric.log(y, x)
