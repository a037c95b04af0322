"""Data as users hold it: named columns, written dates, and arrays in the wrong place."""

import collections

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgeo as sg

x, y = sp.symbols("x y", real=True)
CHART = sg.Chart((x, y), sp.diag(1, sp.exp(x)))
POINTS = np.array([[2.0, 0.0], [1.0, 0.5], [-1.0, 0.25]])
FRAME = pd.DataFrame({"time": [0.0, 1, 2], "y": POINTS[:, 1], "x": POINTS[:, 0]})
TABLES = {
    "frame": FRAME[["y", "x"]],
    "further columns": FRAME.assign(site="a"),
    "capitals": FRAME.rename(columns=str.upper),
    "dict": FRAME.to_dict("list"),
    "symbols": {y: POINTS[:, 1], x: POINTS[:, 0]},
    "structured": FRAME.to_records(index=False),
    "records": FRAME.to_dict("records"),
    "rows": [row for _, row in FRAME.iterrows()],
    "named tuples": [collections.namedtuple("P", "y x")(b, a) for a, b in POINTS],
    "unrelated names": pd.DataFrame(POINTS, columns=["b", "a"]),
    "unrelated fields": pd.DataFrame(POINTS, columns=["b", "a"]).to_records(index=False),
    "one name, in its place": pd.DataFrame(POINTS, columns=["east", "y"]),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_points_and_vectors_are_read_by_name(table):
    assert_allclose(CHART.volume_element(table), np.exp(POINTS[:, 0] / 2))
    assert_allclose(sg.Euclidean(2).exp(table, table), 2 * POINTS)


def test_every_engine_reads_by_name():
    plane, s = sg.Euclidean(2), sp.Symbol("s", real=True)
    assert_allclose(sg.frechet_mean(plane, FRAME), POINTS.mean(axis=0))
    assert_allclose(sg.simulate(plane, FRAME.iloc[1], 1e-20, rng=0).end[0], POINTS[1], atol=1e-8)
    X = sg.Diffusion(plane, drift={y: 0, x: s}, params={s: 1})
    assert sg.fit(X, FRAME.time, FRAME[["y", "x"]], rng=0).params[s] == pytest.approx(
        -1.5, abs=0.01
    )
    assert_allclose(X.ito_drift([0, 0]), [1, 0])


def test_names_reach_regular_coordinates_and_matrices():
    polar = sg.Chart((x, y), sp.diag(1, x**2), periods={y: 2 * sp.pi})
    assert polar.distance({"y": np.pi / 2, "x": 3}, {"y": 0, "x": 4}) == pytest.approx(5)
    table = pd.DataFrame({"P22": [4.0], "P11": [1.0], "P12": [0.0]})
    assert_allclose(sg.SPD(2).exp(table, np.zeros((2, 2))), [np.diag([1, 4])])
    assert_allclose(sg.to_latlon({"z": 1, "y": 0, "x": 0})[0], 90)


def test_names_that_match_in_part_are_ambiguous():
    with pytest.raises(sg.SymgeoError, match=r"columns y, z.* ambiguous"):
        CHART.volume_element(pd.DataFrame(POINTS, columns=["y", "z"]))
    with pytest.raises(sg.SymgeoError, match="one entry for each"):
        CHART.volume_element({"x": 1})


def conversion(times):
    with pytest.raises(sg.SymgeoError, match="dates") as refusal:
        sg.impute(sg.Euclidean(1), times, [0, 1, 2], at=[0.5])
    first, last = str(refusal.value).split("to days: ")[1].split("; ")
    return f"{first}; gaps = np.diff({last})"


@pytest.mark.parametrize(
    "written", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y %H:%M", "%Y/%m/%d"]
)
def test_the_hint_for_dates_tells_day_from_month(written):
    times = list(pd.to_datetime(["2021-03-01", "2021-03-02", "2021-03-14"]).strftime(written))
    names = {"pd": pd, "np": np, "times": times}
    exec(conversion(times), names)
    assert list(names["gaps"]) == [1, 12]


def test_the_hint_does_not_guess_at_ambiguous_dates():
    times = ["01/03/2021", "02/03/2021", "04/03/2021"]
    for day_first, gaps in ((True, [1, 2]), (False, [31, 59])):
        names = {"pd": pd, "np": np, "times": times, "DAY_FIRST": day_first}
        exec(conversion(times), names)
        assert list(names["gaps"]) == gaps


@pytest.mark.parametrize("data", [np.ones((300, 2)), [[0.5] * 20] * 300, pd.DataFrame(np.eye(40))])
def test_data_in_place_of_a_formula_are_not_printed(data):
    for call in (
        lambda: sg.Diffusion(CHART, potential=data),
        lambda: sg.Diffusion(CHART, drift=data),
        lambda: sg.Diffusion(CHART, params=data),
        lambda: sg.Diffusion(data),
        lambda: sg.Chart(data, [[1]]),
        lambda: sg.Chart([x], [[1]], domain=data),
        lambda: sg.simulate(data, [0, 0], 1),
        lambda: CHART.grad(data),
    ):
        with pytest.raises(sg.SymgeoError) as refusal:
            call()
        assert len(str(refusal.value)) < 250
