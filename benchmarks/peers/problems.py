"""What every library is given, in terms of any module `m` that has `sin` and `cos`."""

NORTH = [0.0, 0.0, 1.0]


def hills_metric(m, u, v):
    """The metric of the surface of height sin(u) cos(v) / 2, which no library has built in."""
    a, b = m.cos(u) * m.cos(v) / 2, -m.sin(u) * m.sin(v) / 2
    return [[1 + a * a, a * b], [a * b, 1 + b * b]]
