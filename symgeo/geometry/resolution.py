"""What a user's formulas can hide from a step, by bounds over the box that the step can reach.

Derivatives at a point tell how a formula behaves across a step only if each function in it is
resolved: its argument changes by less than the function's own scale, and crosses no switch. What
is not resolved is replaced by its interval over the box. The width that this leaves in the drift,
the noise, the metric, the constraints and the edges is what the step could miss.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from symgeo.geometry.dynamics import Dynamics
from symgeo.program.calculus import Function, derivatives, gradient
from symgeo.program.functions import (
    COMPARISONS,
    CONNECTIVES,
    absolute,
    call,
    less,
    maximum,
    sqrt,
    where,
)
from symgeo.program.graph import Node, Scalar, Tensor, Term, ordered_nodes, tensor, zeros
from symgeo.program.intervals import RULES, Enclosure, Interval, either, excludes_zero, is_square
from symgeo.program.linalg import dot

# A step's box reaches this many standard deviations, which one draw in 370 passes.
REACH = 3.0
# Across the box, an argument may change by this much: a standard deviation is then 0.4 of a radian.
_PHASE = 2.5
# What may stay hidden, in standard deviations of the step. A drift that varies in space is met at
# random places, so its errors cancel; those of one that varies in time add up.
_IN_SPACE, _IN_TIME = 0.3, 0.003
# The same for the metric, the noise and the normals, as a share. A hidden ledge of that height
# would send a quarter of that share of the paths the wrong way.
_IN_SHAPE = 0.02
# Powers from this one up make a bump of any bounded base, as cos(x)**100 does.
_HIGH_POWER = 8
_JUMPS = {"sign", "floor", "remainder", "arctan2", *COMPARISONS}
_KINKS = {"abs", "maximum", "minimum"}
_ARITHMETIC = {"add", "multiply", "where", *CONNECTIVES}
# What vanishes at each function's pole or branch point.
_POLES: dict[str, Any] = {
    **dict.fromkeys(("reciprocal", "sqrt", "log", "power"), lambda a, *_: a),
    **dict.fromkeys(("arcsin", "arccos", "arctanh", "arccosh"), lambda a: 1 - a * a),
    "divide": lambda a, b: b,
    "log1p": lambda a: 1 + a,
    "tan": lambda a: call("cos", a),
}


def _both(*conditions: Any) -> Any:
    return functools.reduce(functools.partial(call, "logical_and"), conditions, 1.0)


def _nodes(values: Any) -> set[Node]:
    return {value.node for value in np.ravel(values) if isinstance(value, Term)}


class _Forms:
    """The degree of each node in each variable, or None where it is no polynomial."""

    def __init__(self, variables: Tensor, values: Any) -> None:
        self.degrees: dict[Node, Counter[Node] | None] = {
            n: Counter([n]) for n in _nodes(variables)
        }
        self.powers: dict[Node, int] = {}
        for node in ordered_nodes(np.ravel(values)):
            own = [self.degree(arg) for arg in node.args]
            if all(degree == Counter() for degree in own):
                continue
            known = [degree for degree in own if degree is not None]
            self.degrees[node] = None
            if node.op in ("add", "multiply") and len(known) == 2:
                self.degrees[node] = (
                    known[0] | known[1] if node.op == "add" else sum(known, Counter())
                )
            if node.op == "multiply":
                power = max(self.powers.get(base, 1) for base in _nodes(node.args))
                self.powers[node] = power * (1 + is_square(node))

    def degree(self, value: Scalar) -> Counter[Node] | None:
        return self.degrees.get(value.node, Counter()) if isinstance(value, Term) else Counter()

    def pole(self, node: Node) -> Any:
        """What vanishes where the node is singular, if that varies."""
        found = _POLES[node.op](*node.args) if node.op in _POLES and node in self.degrees else 0.0
        return found if _nodes(found) & self.degrees.keys() or len(node.args) == 1 else 0.0

    def has_plain_pole(self, node: Node) -> bool:
        """A quadratic shows its zeros from afar, so two derivatives serve in place of bounds.

        They are exact where intervals are useless, as for a determinant that nearly cancels.
        """
        if node.op not in ("reciprocal", "sqrt", "log", "power"):
            return False
        base, *exponent = map(self.degree, node.args)
        return bool(base) and max(base.values()) <= 2 and exponent in ([], [Counter()])  # type: ignore[union-attr]


class _Hidden(Enclosure):
    """Intervals in which whatever is resolved has its value at the centre of the box."""

    def __init__(self, variables: Tensor, bounds: Enclosure, forms: _Forms, lenient: Any) -> None:
        super().__init__(variables, (Interval(v, v) for v in variables))
        self._bounds, self._forms, self._lenient = bounds, forms, lenient

    def of_node(self, node: Node, args: list[Interval]) -> Interval:
        forms, value = self._forms, Term(1.0, node)
        point = Interval(value, value)
        if node not in forms.degrees or forms.has_plain_pole(node):
            return point
        high_power = is_square(node) and forms.powers[node] >= _HIGH_POWER
        if node.op in _ARITHMETIC and not high_power:
            return super().of_node(node, args)
        whole = self._bounds(value)
        resolved = _both(*(call("equal", arg.width, 0.0) for arg in args), self._resolves(node))
        if node.op in _JUMPS:
            resolved = call("logical_or", resolved, self._lenient)
        if node.op in _KINKS and not all(arg.is_point for arg in args):
            return either(self._resolves(node), RULES[node.op](*args), whole)
        return either(resolved, point, whole)

    def _resolves(self, node: Node) -> Any:
        bounds, (first, *others) = self._bounds, node.args
        if node.op in _KINKS:
            return excludes_zero(bounds(first - others[0] if others else first))  # type: ignore[operator]
        if node.op == "remainder":
            return less(bounds(call("floor", first / others[0])).width, 0.5)  # type: ignore[operator]
        if node.op in _JUMPS:
            return less(bounds(Term(1.0, node)).width, _PHASE if node.op == "arctan2" else 0.5)
        if node.op in _POLES or node.op == "multiply":
            size = _POLES[node.op](*node.args) if node.op in _POLES else first
            near = less(bounds(size).width, absolute(size) * (_PHASE / 2))
            if node.op == "power":
                return _both(near, less(bounds(call("log", Term(1.0, node))).width, _PHASE))
            return near
        return less(bounds(first).width, _PHASE)


class Resolution:
    """For a step from x at `time`. Both must be variables."""

    def __init__(self, process: Dynamics, x: Tensor, time: Term, elliptic: bool) -> None:
        self._process, self._x, self._time, self._elliptic = process, x, time, elliptic
        self._variables = tensor([*x, time])
        self._formulas = self._formulas_at(x)
        self._all = np.concatenate([np.ravel(part) for part in self._formulas.values()])
        self._poles = Function(self._poles_at, x.shape)

    def _formulas_at(self, x: Tensor) -> dict[str, Tensor]:
        """The user's own expressions. What is derived from them would have looser bounds."""
        process, model = self._process, self._process.model
        found = dict.fromkeys(("drift", "potential", "force", "metric", "normals"), zeros(0))
        if model.drift is not None:
            found["drift"] = process.evaluate(model.drift, x, self._time)
        if model.potential is not None:
            potential = process.field(model.potential, self._time)
            found["potential"], found["force"] = tensor([potential(x)]), gradient(potential, x)
        if not self._elliptic:
            found |= {"drift": process.given_drift(x, self._time), "force": zeros(0)}
        if not process.declared.orthonormal:
            found["metric"] = process.declared.metric(x)
        if process.declared.constrained:
            found["normals"] = process.declared.normals(x)
        noise = [model.scale] if model.form == "intrinsic" else model.fields
        return found | {"noise": tensor(process.evaluate(noise, x))}

    def _poles_at(self, x: Tensor, plain: bool = False) -> Tensor:
        values = np.concatenate([np.ravel(part) for part in self._formulas_at(x).values()])
        forms = _Forms(x, values)
        nodes = [
            n for n in forms.degrees if n.op in _POLES and (forms.has_plain_pole(n) or not plain)
        ]
        poles = [pole for pole in map(forms.pole, nodes) if isinstance(pole, Term)]
        return tensor(list({pole.node: Term(1.0, pole.node) for pole in poles}.values()))

    def variance(self, covector: Tensor) -> Any:
        """The rate of quadratic variation of a function with that differential."""
        process, x = self._process, self._x
        if process.model.form == "intrinsic":
            scale = process.evaluate(process.model.scale, x)
            return dot(covector, process.declared.sharp(x, covector)) * scale**2
        rates = process.fields(x) @ covector
        return dot(rates, rates)

    def _closeness(self, function: Any, bends: bool) -> Any:
        """The greatest of (variance of g + |g·Lg|) / g² over the function's values g."""
        process, x, rate = self._process, self._x, 0.0
        for i, value in enumerate(function(x)):
            own = functools.partial(lambda i, z: function(z)[i], i)
            closeness = self.variance(process.declared.differential(own, x)) / (value * value)
            if bends:
                closeness += absolute(process.generator(own, x, self._time) / value)
            rate = maximum(rate, closeness) if i else closeness
        return rate

    @functools.cached_property
    def pole_rate(self) -> Any:
        """One over the time in which paths reach a pole or a branch point, real or complex."""
        plain = Function(functools.partial(self._poles_at, plain=True), self._x.shape)
        return self._closeness(plain, bends=True)

    @functools.cached_property
    def any_pole_rate(self) -> Any:
        """A rougher rate, which also counts the poles that bounds take care of."""
        return self._closeness(self._poles, bends=False)

    @functools.cached_property
    def thinness_rate(self) -> Any:
        """One over the time to the rim of a thin shape, or across to a neighbouring sheet.

        The constraints' gradients shrink towards both, as they vanish somewhere between sheets.
        """
        process, geometry, x = self._process, self._process.declared, self._x
        if not geometry.constrained:
            return 0.0
        slope = geometry.differential(lambda z: geometry.normal_system(z)[1].log_determinant(), x)
        inward = process.declared_curvature.brownian_drift(x)
        across = absolute(dot(inward - geometry.tangent(x, inward), slope))
        count = geometry.components - geometry.dim
        return self.variance(slope) + across * self._mean_variance / (4 * count)

    @functools.cached_property
    def _mean_variance(self) -> Any:
        process, x = self._process, self._x
        if process.model.form == "intrinsic":
            return process.evaluate(process.model.scale, x) ** 2
        lengths = [process.declared.squared_norm(x, field) for field in process.fields(x)]
        return sum(lengths) / process.declared.dim

    @functools.cached_property
    def _motion(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each coordinate: its noise's size, how that noise bends into it, and its drift."""
        process, geometry, x = self._process, self._process.declared, self._x
        velocity, fields = geometry.frame.velocity, process.fields(x)
        rates = tensor([velocity(x, field) for field in fields])
        bending = zeros(len(x))
        if geometry.constrained:
            bending = (
                velocity(x, process.declared_curvature.brownian_drift(x)) * self._mean_variance
            )
        for field, rate in zip(fields, rates, strict=True) if geometry.size > geometry.dim else ():
            bending = (
                bending + derivatives(functools.partial(velocity, v=field), x, [rate])[0] * 0.5
            )
        spreads = tensor([sqrt(dot(column, column)) for column in rates.T])
        drift = velocity(x, process.given_drift(x, self._time))
        # Curvature moves a step by its squared length, which REACH draws out in one direction.
        bending = bending * (1 + (REACH**2 - 1) / geometry.dim)
        return spreads, tensor([absolute(b) for b in bending]), drift

    def _radii(self, h: Any) -> Tensor:
        spreads, bending, _ = self._motion
        return spreads * (REACH * sqrt(h)) + bending * h

    def _box(self, h: Any) -> Enclosure:
        boxes = [
            Interval(c - radius - maximum(-move, 0.0), c + radius + maximum(move, 0.0))
            for c, radius, move in zip(self._x, self._radii(h), self._motion[2] * h, strict=True)
        ]
        return Enclosure(self._variables, [*boxes, Interval(self._time, self._time + h)])

    def holds_pole(self, h: Any) -> Any:
        """Whether a formula may really be singular within reach."""
        poles = self._poles(self._x)
        bounds = self._box(h) if len(poles) else None
        return where(_both(*(excludes_zero(bounds(pole)) for pole in poles)), 0.0, 1.0)  # type: ignore[misc]

    def switches(self, *names: str) -> list[Node]:
        """The nodes at which these formulas may jump, as the point moves."""
        values = np.concatenate([np.ravel(self._formulas[name]) for name in names])
        return [node for node in _Forms(self._x, values).degrees if node.op in _JUMPS]

    def holds_switch(self, h: Any, *names: str) -> Any:
        nodes = self.switches(*names)
        bounds = self._box(h) if nodes else None
        widths = [bounds(Term(1.0, node)).width for node in nodes]  # type: ignore[misc]
        return where(_both(*(less(width, 0.5) for width in widths)), 0.0, 1.0)

    def excess(self, h: Any, lenient: Any = 0.0) -> Any:
        """What a step of length h could miss, over what it may. NaN stands for no bound at all.

        No step resolves a jump in the noise or the geometry, so a `lenient` one overlooks them.
        """
        process, x = self._process, self._x
        margins = process.margins(x)
        slopes = process.declared.along(process.margins, x).T if len(margins) else zeros(0)
        forms = _Forms(self._variables, [*self._all, *slopes.ravel()])
        if not any(_may_hide(node, forms) for node in forms.degrees):
            return 0.0
        bounds, total = self._box(h), 0.0
        strict, forgiving = (_Hidden(self._variables, bounds, forms, own) for own in (0.0, lenient))
        for term in self._in_drift(strict if self._elliptic else forgiving, h):
            total += term * (1 / _IN_SPACE)
        if process.model.time is not None:
            later = Enclosure([self._time], [Interval(self._time, self._time + h)])
            in_time = _Hidden(
                tensor([self._time]), later, _Forms(tensor([self._time]), self._all), 0
            )
            total += sum(self._in_drift(in_time, h)) * (1 / _IN_TIME)
        total += sum(self._in_shape(forgiving)) * (1 / _IN_SHAPE)
        if self.switches("potential"):
            (potential,) = self._formulas["potential"]
            total += forgiving(potential).width / (self._mean_variance * _IN_SPACE)
        for margin, slope in zip(margins, slopes, strict=True):
            tilt = self._tilt(forgiving, slope) * (1 / _IN_SPACE)
            total += where(less(0.0, bounds(margin).low), 0.0, tilt)
        return total

    def _in_drift(self, hidden: _Hidden, h: Any) -> Iterator[Any]:
        """The moves that the hidden drift could make, in standard deviations of the step."""
        process, x = self._process, self._x
        for i, value in enumerate(self._formulas["drift"]):
            if not (width := hidden(value).width):
                continue
            if self._elliptic:
                yield width * sqrt(process.geometry.metric(x)[i, i] * h / process.speed)
            else:
                # Where no noise acts, a hundredth of the drift's own move stands in for it.
                noise = sqrt(dot(process.fields(x)[:, i], process.fields(x)[:, i]) / h)
                yield width / (noise + 0.01 * absolute(value) + 1e-300)
        for i, value in enumerate(self._formulas["force"]):
            if width := hidden(value).width:
                yield width * self._radii(h)[i] / (REACH * self._mean_variance)

    def _in_shape(self, hidden: _Hidden) -> Iterator[Any]:
        metric, noise = self._formulas["metric"], self._formulas["noise"]
        for i, j in np.argwhere(np.triu(metric.astype(bool))) if metric.size else ():
            if width := hidden(metric[i, j]).width:
                yield width / sqrt(metric[i, i] * metric[j, j])
        for normal in self._formulas["normals"]:
            yield self._tilt(hidden, normal)
        if noise.ndim == 1:
            yield hidden(noise[0]).width / (absolute(noise[0]) + 1e-300)
        elif self._elliptic:
            for i, column in enumerate(noise.T):
                if width := sum(hidden(value).width for value in column):
                    yield width * sqrt(self._process.geometry.metric(self._x)[i, i])
        else:
            for column in noise.T:
                width = sum(hidden(value).width for value in column)
                yield width / (sqrt(dot(column, column)) + 1e-300)

    def _tilt(self, hidden: _Hidden, covector: Tensor) -> Any:
        """The angle by which a covector could turn unseen."""
        widths, geometry, x = (
            [hidden(value).width for value in covector],
            self._process.declared,
            self._x,
        )
        if not any(widths):
            return 0.0
        lengths = [geometry.raise_index(x, axis)[i] for i, axis in enumerate(geometry.axes)]
        turn = sum(width * width * length for width, length in zip(widths, lengths, strict=True))
        return sqrt(turn / dot(covector, geometry.raise_index(x, covector)))


def _may_hide(node: Node, forms: _Forms) -> bool:
    if is_square(node):
        return forms.powers[node] >= _HIGH_POWER
    return bool(node.args) and node.op not in _ARITHMETIC and not forms.has_plain_pole(node)
