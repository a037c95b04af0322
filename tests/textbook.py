"""Derived quantities by the textbook's formulas, in SymPy alone and with nothing simplified."""

import itertools

import sympy as sp


def diff(f, q):
    return sp.diff(f, q).replace(sp.DiracDelta, lambda *_: sp.S.Zero)


def jacobian(entries, q):
    return sp.Matrix([[diff(entry, c) for c in q] for entry in entries])


class Surface:
    """A chart of two coordinates. Each method gives a quantity's entries, in row-major order."""

    def __init__(self, q, g, tangents=None):
        self.q, self.g, self.tangents = q, g, tangents
        self.det = g[0, 0] * g[1, 1] - g[0, 1] ** 2
        self.h = sp.Matrix([[g[1, 1], -g[0, 1]], [-g[0, 1], g[0, 0]]]) / self.det
        if g[0, 1] == 0:
            self.h = sp.diag(1 / g[0, 0], 1 / g[1, 1])

    def _symbol(self, k, i, j):
        g, q = self.g, self.q
        lowered = [diff(g[m, i], q[j]) + diff(g[m, j], q[i]) - diff(g[i, j], q[m]) for m in (0, 1)]
        return self.h[k, :].dot(lowered) / 2

    def _curvature(self, n, i, j, k):
        def half(j, k):
            square = sum(self._symbol(n, j, m) * self._symbol(m, k, i) for m in (0, 1))
            return diff(self._symbol(n, k, i), self.q[j]) + square

        return half(j, k) - half(k, j) if j != k else sp.S.Zero

    def _table(self, entry, rank):
        return [entry(*index) for index in itertools.product((0, 1), repeat=rank)]

    def metric(self):
        return list(self.g)

    def inverse_metric(self):
        return list(self.h)

    def volume_element(self):
        return [sp.sqrt(self.det)]

    def christoffel(self):
        return self._table(self._symbol, 3)

    def riemann(self):
        return self._table(self._curvature, 4)

    def ricci(self):
        return self._table(lambda i, k: sum(self._curvature(j, i, j, k) for j in (0, 1)), 2)

    def scalar_curvature(self):
        return [sp.Matrix(self.ricci()).dot(list(self.h))]

    def projection(self):
        return list(self.tangents * self.h * self.tangents.T)

    def laplace_beltrami_drift(self):
        return list(-sp.Matrix(2, 4, self.christoffel()) * self.h.reshape(4, 1) / 2)

    def grad(self, f):
        return list(self.h * jacobian([f], self.q).T)

    def div(self, V):
        stretch = jacobian([self.det], self.q).dot(V) / (2 * self.det)
        return [jacobian(V, self.q).trace() + stretch]

    def laplacian(self, f):
        return self.div(self.grad(f))

    def hessian(self, f):
        slopes = jacobian([f], self.q)
        bend = slopes * sp.Matrix(2, 4, self.christoffel())
        return list(jacobian(slopes, self.q).reshape(1, 4) - bend)


class Hypersurface:
    """Where F vanishes in flat space."""

    def __init__(self, q, F):
        self.q, self.normal = q, jacobian([F], q).T
        self.square = self.normal.dot(self.normal)
        self.P = sp.eye(len(q)) - self.normal * self.normal.T / self.square
        self.H = jacobian(self.normal, q)

    def projection(self):
        return list(self.P)

    def christoffel(self):
        return [n * entry / self.square for n in self.normal for entry in self.P * self.H * self.P]

    def ricci(self):
        shape = self.P * self.H * self.P
        return list((shape * (self.P * self.H).trace() - shape * shape) / self.square)

    def scalar_curvature(self):
        shape = self.P * self.H
        return [(shape.trace() ** 2 - (shape * shape).trace()) / self.square]

    def laplace_beltrami_drift(self):
        return list(-self.normal * (self.P * self.H).trace() / (2 * self.square))

    def grad(self, f):
        return list(self.P * jacobian([f], self.q).T)

    def laplacian(self, f):
        slopes = jacobian([f], self.q)
        drift = slopes.dot(self.laplace_beltrami_drift())
        return [(self.P * jacobian(slopes, self.q)).trace() + 2 * drift]


class Process:
    """A Stratonovich equation in the plane, whose noise fields are the columns of V."""

    def __init__(self, q, drift, V):
        self.q, self.drift, self.V = q, sp.Matrix(drift), V
        undo = V.adjugate() / (V[0, 0] * V[1, 1] - V[0, 1] * V[1, 0])
        self.induced = Surface(q, undo.T * undo)

    def stratonovich_drift(self):
        return list(self.drift)

    def ito_correction(self):
        turns = [jacobian(self.V[:, r], self.q) * self.V[:, r] for r in (0, 1)]
        return list((turns[0] + turns[1]) / 2)

    def ito_drift(self):
        return list(self.drift + sp.Matrix(self.ito_correction()))

    def diffusion_matrix(self):
        return list(self.V * self.V.T)

    def induced_metric(self):
        return self.induced.metric()

    def intrinsic_drift(self):
        return list(sp.Matrix(self.ito_drift()) - sp.Matrix(self.induced.laplace_beltrami_drift()))

    def le_jan_watanabe(self):
        slopes = [self.V.applyfunc(lambda e, c=c: diff(e, c)) for c in self.q]
        rows = [-slope * self.V.T * self.induced.g for slope in slopes]
        return [rows[i][k, j] for k, i, j in itertools.product((0, 1), repeat=3)]

    def generator(self, f):
        slopes = jacobian([f], self.q)
        second = (self.V * self.V.T * jacobian(slopes, self.q)).trace()
        return [slopes.dot(self.ito_drift()) + second / 2]

    def adjoint(self, f):
        spread = self.V * self.V.T * f
        current = [
            b * f - jacobian(spread[i, :], self.q).trace() / 2
            for i, b in enumerate(self.ito_drift())
        ]
        return [-jacobian(current, self.q).trace()]


def lie_bracket(q, V, W):
    return list(jacobian(W, q) * sp.Matrix(V) - jacobian(V, q) * sp.Matrix(W))
