import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symgeo as sg
from symgeo.backends.kernel import Indexed, standard_normal
from symgeo.backends.native import jit, normals, vectors
from symgeo.program.functions import call
from tests.backend_cases import check_every_function, check_scan, kernel, recurrence, run

on_the_cpu = pytest.mark.parametrize("backend", ["numpy", "numba"])


@on_the_cpu
def test_every_function_agrees_with_numpy_on_awkward_numbers(backend):
    check_every_function(backend)


def test_functions_work_without_a_vector_maths_library(tmp_path):
    code = """
        from symgeo.backends.native import jit
        jit.vector_function = lambda name, arguments: None
        from tests.backend_cases import check_every_function
        check_every_function("numba")
        print("agreed")
    """
    assert run(code, SYMGEO_CACHE_DIR=tmp_path) == "agreed\n"


@on_the_cpu
@given(
    steps=st.integers(1, 5),
    lanes=st.sampled_from([1, 2, 5, 8, 127, 128, 129, 300, 9000]),
    runs=st.sampled_from([1, 3, 16, 200]),
    seed=st.integers(0, 1000),
)
def test_a_scan_is_the_plain_loop(backend, steps, lanes, runs, seed):
    check_scan(backend, steps, lanes, runs, seed)


@on_the_cpu
def test_a_kernel_takes_any_number_of_inputs(backend):
    def total(inputs):
        return {"total": sum(inputs(f"a{i}") * i for i in range(70))}

    found = kernel(total, backend)(**{f"a{i}": [1.0, i] for i in range(70)})
    assert found.total.tolist() == [sum(range(70)), sum(i * i for i in range(70))]


@on_the_cpu
@pytest.mark.parametrize("columns", [[0, 3], [-1, 0]])
def test_columns_outside_a_table_are_refused(backend, columns):
    inputs = {"x": [0, 0], "gain": np.eye(2), "push": Indexed(np.zeros(3)), "h": 1, "kick": 0}
    with pytest.raises(IndexError):
        kernel(recurrence, backend).scan(1, columns=np.array(columns), **inputs)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_kernels_are_vector_code():
    def wavy(inputs):
        a, b = inputs("a"), inputs("b")
        return {"c": call("where", call("less", a, b), call("sin", a) * b, call("exp", a) / b)}

    text = vectors.source(kernel(wavy, "numba").program, "wavy")
    assembly = jit._machine().emit_assembly(jit.llvm.parse_assembly(text))
    assert "divpd" in assembly
    assert "divsd" not in assembly
    assert (jit.vector_function("sin", 1) or "sin") in assembly


def test_compiled_normal_draws_are_numpys_own():
    ours, theirs = (np.random.Generator(np.random.SFC64(5)) for _ in range(2))
    assert normals.filler().__name__ == "fill"
    assert np.array_equal(
        standard_normal(ours, (1000, 1000), "numba"), theirs.standard_normal((1000, 1000))
    )
    assert ours.random() == theirs.random()


@pytest.mark.parametrize(("manifold", "x0"), [(sg.Torus(2, 1), [0, 1]), (sg.SO(3), np.eye(3))])
def test_one_seed_gives_one_result_on_both_backends(manifold, x0):
    a, b = (
        sg.simulate(manifold, x0, 0.5, paths=500, steps=6, rng=3, backend=backend).points
        for backend in ("numpy", "numba")
    )
    np.testing.assert_allclose(a, b, atol=1e-11)


def test_auto_compiles_big_and_repeated_work_only(tmp_path):
    code = """
        import sys
        import numpy as np
        import symgeo as sg
        from symgeo.backends import executable

        executable.time = type("Clock", (), {"thread_time": lambda: 0.0})
        sphere = sg.Sphere(2)
        sg.simulate(sphere, [0, 0, 1], 0.5, paths=10, steps=5)
        assert "llvmlite" not in sys.modules

        step = sphere.kernels.programs.get("step", "geodesic", True, ())
        sg.simulate(sphere, [0, 0, 1], 0.5, paths=50_000, steps=20, save="end")
        assert "numba" in step._drivers

        # Each NumPy call now seems to take 10 ms.
        ticks = iter(np.arange(1000) / 100)
        executable.time = type("Clock", (), {"thread_time": lambda: next(ticks)})
        torus = sg.Torus(2, 1)
        for compiled in (False, True):
            torus.metric([0.0, 1.0])
            metric = torus.kernels.programs.get("quantity", "metric")
            assert ("numba" in metric._drivers) == compiled
        print("done")
    """
    assert run(code, SYMGEO_CACHE_DIR=tmp_path) == "done\n"


def test_everything_runs_on_numpy_without_the_extras():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["numba", "llvmlite", "pandas", "distributed", "jax"]))
        import pytest
        import symgeo as sg

        sphere = sg.Sphere(2)
        ends = sg.simulate(sphere, [0, 0, 1], 0.5, paths=100_000, save="end", rng=0).end
        print(ends[:, 2].mean())
        sg.log_density(sphere, [0, 0, 1], ends[:3], 0.5)
        for backend in ("numba", "cuda"):
            with pytest.raises(sg.SymgeoError, match="pip install"):
                sg.simulate(sphere, [0, 0, 1], 0.5, backend=backend)
    """
    # The standard error is 0.0011, and the bias 0.001.
    assert float(run(code)) == pytest.approx(np.exp(-0.5), abs=0.0055)
