"""What a user's formulas can hide from a step, by bounds over the box that the step can reach.

Derivatives at a point tell how a formula behaves across a step only if each function in it is
resolved: its argument changes by less than the function's own scale, and crosses no switch. What
is not resolved is replaced by its interval over the box. The width that this leaves in the drift,
the noise, the metric, the constraints and the boundary is what the step could miss.

The bounds are those of interval arithmetic (Moore 1966).
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp

from symgeo.geometry.declarations import Model
from symgeo.geometry.dynamics import Dynamics
from symgeo.geometry.switches import may_jump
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
from symgeo.program.graph import (
    Node,
    Scalar,
    Tensor,
    Term,
    identity,
    is_zero,
    ordered_nodes,
    tensor,
    zeros,
)
from symgeo.program.intervals import RULES, Enclosure, Interval, either, excludes_zero, is_square
from symgeo.program.linalg import apply, dot

# A step's box reaches this many standard deviations, which one draw in 370 passes.
REACH = 3.0
# Across the box, an argument may change by this much: a standard deviation is then 0.7 of a radian.
_PHASE = 4.0
# What may stay hidden, in standard deviations of the step. A drift that varies in space is met at
# random places, so its errors cancel; those of one that varies in time add up.
_IN_SPACE, _IN_TIME = 0.3, 0.003
# The same for the metric, the noise and the normals, as a fraction. A hidden ledge of that height
# would send a quarter of that fraction of the paths the wrong way.
_IN_SHAPE = 0.02
# Powers from this one up make a bump of any bounded base, as cos(x)**100 does.
_HIGH_POWER = 8
_JUMPS = {"sign", "floor", "remainder", "arctan2", *COMPARISONS}
_KINKS = {"abs", "maximum", "minimum"}
_ARITHMETIC = {"add", "multiply", "divide", "where", *CONNECTIVES}
_POWERS = ("reciprocal", "sqrt", "log", "power")
# What vanishes at each function's pole or branch point.
_POLES: dict[str, Any] = {
    **dict.fromkeys(_POWERS, lambda a, *_: a),
    **dict.fromkeys(("arcsin", "arccos", "arctanh", "arccosh"), lambda a: 1 - a * a),
    **dict.fromkeys(("gamma", "loggamma", "polygamma", "bessely", "besselk"), lambda a, *_: a),
    "log1p": lambda a: 1 + a,
    "lambertw": lambda a: 1 + a * math.e,
    "lower_lambertw": lambda a: a * (1 + a * math.e),
    "tan": lambda a: call("cos", a),
}


def _both(*conditions: Any) -> Any:
    return functools.reduce(functools.partial(call, "logical_and"), conditions, 1.0)


def _greatest(values: Iterator[Any]) -> Any:
    return functools.reduce(maximum, values, next(values, 0.0))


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

    def _squares(self, value: Scalar) -> list[tuple[float, Counter[Node] | None]]:
        """The weight of each term of a sum, and the degrees of what it is the square of."""
        if isinstance(value, Term) and value.node.op == "add":
            return [term for arg in value.node.args for term in self._squares(arg * value.scale)]
        if isinstance(value, Term) and is_square(value.node):
            return [(value.scale, self.degree(value.node.args[0]))]
        return [(0.0, None)]

    def is_radial(self, node: Node) -> bool:
        """Whether the node is a power of the distance from a point or from an axis.

        Paths do not cross such a pole, so if it matters at all, derivatives show it from afar.
        """
        if node.op not in _POWERS or any(self.degree(arg) != Counter() for arg in node.args[1:]):
            return False
        base = node.args[0]
        if isinstance(base, Term) and self.is_radial(base.node):
            return node.op != "log" and base.node.op != "log"
        weights, degrees = zip(*self._squares(base), strict=True)
        linear = [tuple(own) for own in degrees if own and own.total() == 1]
        return len(set(weights)) == 1 and len(set(linear)) == len(degrees) > 1

    def shows_from_afar(self, node: Node) -> bool:
        """Whether derivatives warn of its pole in time, so that it needs no bounds."""
        return self.is_radial(node) or self.has_quadratic_pole(node)

    def has_quadratic_pole(self, node: Node) -> bool:
        """A quadratic shows its zeros from afar, so two derivatives serve in place of bounds.

        They are exact where intervals are useless, as for a determinant that nearly cancels.
        """
        if node.op not in _POWERS or self.is_radial(node):
            return False
        base, *exponent = map(self.degree, node.args)
        return bool(base) and max(base.values()) <= 2 and exponent in ([], [Counter()])  # type: ignore[union-attr]


class _Hidden(Enclosure):
    """Intervals in which whatever is resolved has its value at the centre of the box."""

    def __init__(
        self, variables: Tensor, bounds: Enclosure, forms: _Forms, lenient: Any, phase: float
    ) -> None:
        super().__init__(variables, (Interval(v, v) for v in variables))
        self._bounds, self._forms, self._lenient, self._phase = bounds, forms, lenient, phase

    def of_node(self, node: Node, args: list[Interval]) -> Interval:
        forms, value = self._forms, Term(1.0, node)
        point = Interval(value, value)
        if node not in forms.degrees or forms.shows_from_afar(node):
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
            return excludes_zero(bounds(first - others[0] if others else first))
        if node.op == "remainder":
            return less(bounds(call("floor", first / others[0])).width, 0.5)
        if node.op in _JUMPS:
            return less(bounds(Term(1.0, node)).width, math.pi if node.op == "arctan2" else 0.5)
        if node.op in _POLES or node.op == "multiply":
            size = _POLES[node.op](*node.args) if node.op in _POLES else first
            near = less(bounds(size).width, absolute(size) * (self._phase / 3))
            near = _both(near, excludes_zero(bounds(size)))
            if node.op == "power":
                return _both(near, less(bounds(call("log", Term(1.0, node))).width, self._phase))
            if node.op in ("gamma", "bessely", "besselk"):  # far out, they grow or wave
                return _both(near, less(bounds(first).width, self._phase))
            return near
        return less(bounds(first).width, self._phase)


class Resolution:
    """For a step from x at `time`. Both must be variables. Unless `timed`, time stands still."""

    def __init__(
        self, process: Dynamics, x: Tensor, time: Term, elliptic: bool, timed: bool = True
    ) -> None:
        self._timed = timed and process.model.time is not None
        self._process, self._x, self._time, self._elliptic = process, x, time, elliptic
        self._declared = process.unguarded()
        self._variables = tensor([*x, time])
        self._formulas = self._formulas_at(x)
        self._all = np.concatenate([np.ravel(part) for part in self._formulas.values()])
        self._poles = Function(self._poles_at, x.shape)

    def _formulas_at(self, x: Tensor) -> dict[str, Tensor]:
        """The user's own expressions. What is derived from them would have looser bounds."""
        process, model = self._declared, self._declared.model
        found = dict.fromkeys(("drift", "potential", "force", "metric", "normals"), zeros(0))
        if model.drift is not None:
            found["drift"] = process.evaluate(model.drift, x, self._time)
        if model.potential is not None:
            potential = process.field(model.potential, self._time)
            found["potential"], found["force"] = tensor([potential(x)]), gradient(potential, x)
        if not self._elliptic:
            found |= {"drift": process.given_drift(x, self._time), "force": zeros(0)}
        if not process.declared.has_identity_metric:
            found["metric"] = process.declared.metric(x)
        if process.declared.constrained:
            found["normals"] = process.declared.normals(x)
        # Fields that are proved to be isotropic act only through their variance.
        scalar = model.form == "intrinsic" or process.isotropic_variance
        noise = [model.scale] if scalar else model.fields
        return found | {"noise": tensor(process.evaluate(noise, x))}

    def _poles_at(self, x: Tensor, quadratic: bool = False, only: tuple[str, ...] = ()) -> Tensor:
        """What vanishes at each pole or branch point of the formulas, or of `only` some."""
        formulas = self._formulas_at(x)
        forms = _Forms(x, np.concatenate([formulas[name].ravel() for name in only or formulas]))
        nodes = [node for node in forms.degrees if node.op in _POLES]
        poles = [
            _POLES[n.op](*n.args) for n in nodes if forms.has_quadratic_pole(n) or not quadratic
        ]
        ordered = sorted(_nodes(poles), key=lambda node: node.number)
        return tensor([Term(1.0, node) for node in ordered])

    def variance(self, covector: Tensor) -> Any:
        """The rate of quadratic variation of a function with that differential."""
        process, x = self._process, self._x
        if process.model.form == "intrinsic":
            scale = process.evaluate(process.model.scale, x)
            return dot(covector, process.declared.sharp(x, covector)) * scale**2
        rates = process.fields(x) @ covector
        return dot(rates, rates)

    def _closeness(self, poles: Function, i: int, bends: bool) -> Any:
        """The rate at which the value g of one of the `poles` changes by its own size."""
        process, x, declared = self._process, self._x, self._process.declared

        def slope(z: Tensor) -> Tensor:
            return declared.differential(lambda p: poles(p)[i], z)

        value, rate = poles(x)[i], self.variance(slope(x)) / poles(x)[i] ** 2
        if bends:
            rate += absolute(dot(slope(x), process.given_drift(x, self._time)) / value) / 4
            if not is_zero(second := declared.along(slope, x)):
                rate += absolute(dot(process.diffusion_matrix(x), second) / value) / 2
        return rate

    @functools.cached_property
    def pole_rate(self) -> Any:
        """One over the time in which paths reach a pole or a branch point, real or complex."""
        x = self._x
        poles = Function(functools.partial(self._poles_at, quadratic=True), x.shape)
        # A boundary at which the noise or the metric is singular is at least twice as far as its
        # defining function makes it seem, and a step that crosses it is found out.
        boundaries = _nodes(self._process.boundary.defining_functions(x))
        mild = boundaries - _nodes(self._poles_at(x, only=("drift", "force")))
        return _greatest(
            self._closeness(poles, i, False) / 4
            if _nodes(value) & mild
            else self._closeness(poles, i, True)
            for i, value in enumerate(poles(x))
        )

    @functools.cached_property
    def inner_pole_rate(self) -> Any:
        """The same without the boundary, and with apexes, where curvature is a point mass."""
        x, boundaries = self._x, _nodes(self._process.boundary.defining_functions(self._x))
        poles = Function(functools.partial(self._poles_at, quadratic=True), x.shape)
        inner = [i for i, value in enumerate(poles(x)) if not _nodes(value) & boundaries]
        apexes = Function(self._apexes_at, x.shape)
        rates = [self._closeness(apexes, i, False) / 4 for i in range(len(apexes(x)))]
        return _greatest(iter(rates + [self._closeness(poles, i, True) for i in inner]))

    def _apexes_at(self, x: Tensor) -> Tensor:
        """The squared distances from the points and axes where the metric has a radial pole."""
        forms = _Forms(x, self._formulas_at(x)["metric"])
        bases = (node.args[0] for node in forms.degrees if forms.is_radial(node))
        return tensor([base for base in bases if forms.degree(base)])

    @functools.cached_property
    def any_pole_rate(self) -> Any:
        """A rougher rate, which also counts the poles that bounds take care of."""
        count = len(self._poles(self._x))
        return _greatest(self._closeness(self._poles, i, False) for i in range(count))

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
        return self.variance(slope) / 2 + across * self._mean_variance / (4 * count)

    @functools.cached_property
    def _mean_variance(self) -> Any:
        process, x = self._process, self._x
        if process.model.form == "intrinsic":
            return process.evaluate(process.model.scale, x) ** 2
        lengths = [process.declared.squared_norm(x, field) for field in process.fields(x)]
        return sum(lengths) / process.declared.dim

    @functools.cached_property
    def _motion(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each coordinate: its rate in each noise, how those bend into it, and its drift."""
        process, geometry, x = self._process, self._process.declared, self._x
        velocity, fields = geometry.frame.velocity, process.fields(x)
        rates = tensor([velocity(x, field) for field in fields])
        bending = zeros(len(x))
        if geometry.constrained:
            inward = process.declared_curvature.brownian_drift(x)
            bending = velocity(x, inward) * self._mean_variance
        for field, rate in zip(fields, rates, strict=True) if geometry.size > geometry.dim else ():
            (second,) = derivatives(functools.partial(velocity, v=field), x, [rate])
            bending = bending + second * 0.5
        drift = velocity(x, process.given_drift(x, self._time))
        # Curvature moves a step by its squared length, which REACH draws out in one direction.
        bending = bending * (1 + (REACH**2 - 1) / geometry.dim)
        return rates, tensor([absolute(b) for b in bending]), drift

    def _radius(self, slopes: Tensor, h: Any) -> Any:
        """The reach of the noise in a linear function of the coordinates."""
        (rates, bending, _), used = self._motion, np.flatnonzero(slopes)
        rates = apply(rates[:, used], slopes[used])
        bent = dot(bending[used], tensor([absolute(slope) for slope in slopes[used]]))
        return sqrt(dot(rates, rates)) * (REACH * sqrt(h)) + bent * h

    def _radii(self, h: Any) -> Tensor:
        return tensor([self._radius(axis, h) for axis in identity(len(self._x))])

    @functools.cached_property
    def _linear_forms(self) -> list[tuple[Term, Tensor]]:
        """The coordinates, and the linear sums of several in the formulas, with their slopes.

        A box would add the coordinates' reaches, though their noises may be independent or cancel.
        """
        forms, axes = _Forms(self._variables, self._all), identity(len(self._x))
        slopes, still = dict(zip((c.node for c in self._x), axes, strict=True)), zeros(len(axes))
        for node in (node for node in forms.degrees if node.op in ("add", "multiply")):
            moving = [a for a in node.args if isinstance(a, Term) and a.node in forms.degrees]
            if all(arg.node in slopes for arg in moving) and (node.op == "add" or len(moving) == 1):
                factors = [a for a in node.args if a is not moving[0] and node.op == "multiply"]
                own = sum((slopes[a.node] * a.scale for a in moving), still)
                slopes[node] = own * math.prod(factors)
        return [
            (Term(1.0, node), own)
            for node, own in slopes.items()
            if not node.args or (node.op == "add" and np.count_nonzero(own) > 1)
        ]

    def _span(self, h: Any) -> Interval:
        """A last stage may round to just past the step's end, and so past a switch there."""
        return Interval(self._time, self._time + h + (absolute(self._time) + h) * 1e-15)

    def _box(self, h: Any) -> Enclosure:
        forms = [self._time]
        boxes = [self._span(h) if self._timed else Interval(self._time, self._time)]
        for form, slopes in self._linear_forms:
            radius, move = self._radius(slopes, h), dot(self._motion[2], slopes) * h
            forms.append(form)
            boxes.append(
                Interval(form - radius - maximum(-move, 0.0), form + radius + maximum(move, 0.0))
            )
        # A domain counts the turns of an angle, and holds on either side of the turn that x is in.
        nodes = ordered_nodes(self._process.boundary.defining_functions(self._x))
        turns = [Term(1.0, node) for node in nodes if node.op == "floor"]
        return Enclosure([*forms, *turns], [*boxes, *map(Interval, turns, turns)])

    def holds_pole(self, h: Any) -> Any:
        """Whether a formula may really be singular within reach."""
        poles = self._poles(self._x)
        bounds = self._box(h) if len(poles) else None
        return where(_both(*(excludes_zero(bounds(pole)) for pole in poles)), 0.0, 1.0)  # type: ignore[misc]

    @functools.cached_property
    def jumping(self) -> list[str]:
        """Which of the formulas that the generator differentiates may jump as the point moves."""
        return jumping_formulas(self._process.model)

    def holds_jump(self, h: Any) -> Any:
        values = [value for name in self.jumping for value in self._formulas[name].ravel()]
        nodes = [node for node in _Forms(self._x, values).degrees if node.op in _JUMPS]
        bounds = self._box(h) if nodes else None
        widths = [bounds(Term(1.0, node)).width for node in nodes]  # type: ignore[misc]
        return where(_both(*(less(width, 0.5) for width in widths)), 0.0, 1.0)

    def _slopes(self, name: str) -> Tensor:
        """A formula's derivatives along each coordinate, or none if it can hide nothing."""
        if name in ("metric", "noise") and _can_hide(self._x, self._formulas[name]):
            return derivatives(lambda z: self._formulas_at(z)[name], self._x, np.eye(len(self._x)))
        return zeros((0, *self._formulas[name].shape))

    def excess(self, h: Any, lenient: Any = 0.0, slack: float = 1.0) -> Any:
        """What a step of length h could miss, over what it may. NaN stands for no bound at all.

        No step resolves a jump in the noise or the geometry, so a `lenient` one overlooks them.
        With `slack`, a function counts as resolved over that many times the usual range.
        """
        process, x, time = self._process, self._x, tensor([self._time])
        defining = process.boundary.defining_functions
        levels = defining(x)
        inward = process.declared.along(defining, x).T if len(levels) else zeros(0)
        slopes = {name: self._slopes(name) for name in ("metric", "noise")}
        values = np.concatenate([part.ravel() for part in (self._all, inward, *slopes.values())])
        if not _can_hide(self._variables, values):
            return 0.0
        bounds, forms = self._box(h), _Forms(self._variables, values)
        strict, forgiving = (
            _Hidden(self._variables, bounds, forms, own, _PHASE * slack) for own in (0.0, lenient)
        )
        hidden = strict if self._elliptic else forgiving
        moves = sum(self._in_drift(hidden, h))
        for name, rows in slopes.items():
            for row, radius in zip(rows, self._radii(h), strict=False):
                moves += self._relative_width(name, row, hidden) * radius * (1 / REACH)
        for level, slope in zip(levels, inward, strict=True):
            moves += where(less(0.0, bounds(level).low), 0.0, self._tilt(forgiving, slope))
        shape = sum(self._tilt(forgiving, normal) for normal in self._formulas["normals"])
        for name in (name for name in self.jumping if name != "normals"):
            shape += self._relative_width(name, self._formulas[name], forgiving)
        total = moves * (1 / _IN_SPACE) + shape * (1 / _IN_SHAPE)
        if self._timed:
            # A box is three deviations wide in space, but in time it is just the step.
            later = Enclosure(time, [self._span(h)])
            in_time = _Hidden(time, later, _Forms(time, self._all), 0.0, _PHASE / 2)
            total += sum(self._in_drift(in_time, h)) * (1 / _IN_TIME)
        return total

    def hidden_in_geometry(self, box: list[Interval]) -> Any:
        """The fraction by which the metric and the normals could change unseen in a box round x."""
        metric, normals = self._formulas["metric"], self._formulas["normals"]
        values = np.concatenate([metric.ravel(), normals.ravel()])
        if not _can_hide(self._x, values):
            return 0.0
        hidden = _Hidden(self._x, Enclosure(self._x, box), _Forms(self._x, values), 0.0, _PHASE)
        in_metric = self._relative_width("metric", metric, hidden)
        return in_metric + sum(self._tilt(hidden, normal) for normal in normals)

    def _in_drift(self, hidden: _Hidden, h: Any) -> Iterator[Any]:
        """The moves that the hidden drift could make, in standard deviations of the step."""
        process, x = self._process, self._x
        for i, value in enumerate(self._formulas["drift"]):
            if not (width := hidden(value).width):
                continue
            if self._elliptic:
                view = process.elliptic
                yield width * sqrt(view.geometry.metric(x)[i, i] * h / view.diffusivity)
            else:
                # Where no noise acts, a hundredth of the drift's own move stands in for it.
                noise = sqrt(dot(process.fields(x)[:, i], process.fields(x)[:, i]) / h)
                yield width / (noise + 0.01 * absolute(value) + 1e-300)
        for value, axis in zip(self._formulas["force"], identity(len(x)), strict=False):
            if width := hidden(value).width:
                yield width * self._radius(axis, h) / (REACH * self._mean_variance)

    def _relative_width(self, name: str, values: Tensor, hidden: _Hidden) -> Any:
        """The hidden widths of values that are laid out like a formula, against that formula."""
        own: Any = self._formulas[name]
        total = 0.0
        for index, value in np.ndenumerate(values):
            if not (width := hidden(value).width):
                continue
            if name == "potential":
                size = self._mean_variance
            elif name == "metric":
                size = sqrt(own[index[0], index[0]] * own[index[1], index[1]])
            elif own.ndim == 2 and self._elliptic:
                metric = self._process.elliptic.geometry.metric(self._x)
                size = 1 / sqrt(metric.item(index[1], index[1]))
            else:
                column = own[:, index[1]] if own.ndim == 2 else own
                size = sqrt(dot(column, column))
            total += width / (size + 1e-300)
        return total

    def _tilt(self, hidden: _Hidden, covector: Tensor) -> Any:
        """The angle by which a covector could turn unseen."""
        geometry, x = self._process.declared, self._x
        widths = [hidden(value).width for value in covector]
        if not any(widths):
            return 0.0
        lengths = [geometry.raise_index(x, axis)[i] for i, axis in enumerate(geometry.axes)]
        turn = sum(width * width * length for width, length in zip(widths, lengths, strict=True))
        return sqrt(turn / dot(covector, geometry.raise_index(x, covector)))


def _can_hide(variables: Tensor, values: Tensor) -> bool:
    forms = _Forms(variables, values)
    return any(
        forms.powers[node] >= _HIGH_POWER
        if is_square(node)
        else node.args and node.op not in _ARITHMETIC and not forms.shows_from_afar(node)
        for node in forms.degrees
    )


def time_switches(values: Tensor, x: Tensor, time: Term) -> list[Term]:
    """The values that jump with the time, and do not depend on the point."""
    moving, timed = (_Forms(own, values).degrees for own in (x, tensor([time])))
    nodes = [node for node in timed if node.op in _JUMPS and node not in moving]
    return [
        call("floor", node.args[0] / node.args[1]) if node.op == "remainder" else Term(1.0, node)
        for node in nodes
    ]


def jumping_formulas(model: Model) -> list[str]:
    """Which of the formulas that the generator differentiates may jump as the point moves."""
    parts, coords, kinks = model.space.parts, model.space.coords, (sp.Abs, sp.Max, sp.Min)

    def may_bend(formulas: Any) -> bool:
        atoms = sp.Tuple(*formulas).atoms(*kinks, sp.Piecewise)
        return any(atom.has(*coords) for atom in atoms) or may_jump(formulas, coords)

    found = {
        "potential": may_jump(model.potential or 0, coords),
        "noise": may_jump((model.scale, model.fields), coords),
        "metric": any(
            may_jump(p.metric or (), coords) or may_bend(p.embedding or ()) for p in parts
        ),
        "normals": any(may_bend(part.equations) for part in parts),
    }
    return [name for name, jumps in found.items() if jumps]
