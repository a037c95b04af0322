"""The CUDA backend, in Numba's simulator, which is chosen when Numba is first imported."""

import pytest

from tests.backend_cases import run


def test_the_simulator_agrees_with_numpy():
    code = """
        import numpy as np
        import symgeo as sg
        from tests.backend_cases import check_every_function, check_scan

        check_every_function("cuda")
        check_scan("cuda", steps=3, lanes=10, runs=3, seed=0)
        torus, found = sg.Torus(2, 1), {}
        for backend in ("cuda", "numpy"):
            options = {"rng": 2, "backend": backend}
            paths = sg.simulate(torus, [0, 1], 0.3, paths=5, steps=4, **options)
            density = sg.log_density(torus, [0, 1], [2, 3], 0.8, 0.03, "bridge", **options)
            found[backend] = np.append(paths.points, density.value)
        np.testing.assert_allclose(found["cuda"], found["numpy"], atol=1e-8)
        loaded = torus.kernels.programs._loaded
        print(*{request[0] for request, code in loaded.items() if "cuda" in code._drivers})
    """
    assert {"step", "guided_step"} <= set(run(code, NUMBA_ENABLE_CUDASIM=1).split())


def test_without_a_device_it_says_so_and_auto_never_asks():
    code = """
        import sys
        import symgeo as sg

        sg.simulate(sg.Sphere(2), [0, 0, 1], 1.0, paths=100_000, save="end")
        assert "numba.cuda" not in sys.modules
        try:
            sg.simulate(sg.Sphere(2), [0, 0, 1], 1.0, backend="cuda")
        except sg.SymgeoError as error:
            print(error)
    """
    assert 'backend="auto"' in run(code, NUMBA_ENABLE_CUDASIM=0, CUDA_VISIBLE_DEVICES="")


def test_kernels_compile_to_ptx():
    code = """
        from types import SimpleNamespace
        import numba
        from numba import cuda
        from cuda.pathfinder import load_nvidia_dynamic_lib
        import symgeo as sg
        from symgeo.backends.cuda_backend import python_kernel
        from tests.backend_cases import every_function, kernel

        try:
            load_nvidia_dynamic_lib("nvvm"), load_nvidia_dynamic_lib("nvrtc")
        except RuntimeError:
            print("no compiler")
            raise SystemExit
        # Numba asks the card which architecture to compile inner functions for.
        cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
        step = sg.Torus(2, 1).kernels("step", "geodesic", True, (), True)
        whole, real = numba.int64, numba.float64
        for program in (kernel(every_function, "numpy").program, step.program):
            arrays = [real[:, :, ::1]] * (1 + len(program.inputs))
            signature = (whole, whole, whole[::1], real[:, ::1], *arrays)
            function = python_kernel(program, (0,), simulated=False)
            print(cuda.compile_ptx(function, signature, cc=(8, 0))[0].count(".entry"))
    """
    printed = run(code, NUMBA_ENABLE_CUDASIM=0)
    if printed == "no compiler\n":
        pytest.skip("needs NVIDIA's compiler: pip install 'numba-cuda[cu13]'")
    assert printed.split() == ["1", "1"]
