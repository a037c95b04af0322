import numpy as np
import pytest
import sympy as sp

import symgeo as sg
from symgeo.backends import cache
from tests.backend_cases import output, run, start

WORK = """
        import symgeo as sg
        paths = sg.simulate(sg.Torus(2, 1), [0, 1], 0.5, 500, 4, rng=1, backend="numba")
        print(paths.end.sum())
"""
FORBID_WORK = """
        from symgeo import recipes
        from numba.core import compiler
        recipes.build = compiler.compile_extra = None
"""


@pytest.fixture(scope="module")
def expected():
    ends = sg.simulate(sg.Torus(2, 1), [0, 1], 0.5, 500, 4, rng=1, backend="numpy").end
    return pytest.approx(ends.sum(), rel=1e-12)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGEO_CACHE_DIR", str(tmp_path))
    return tmp_path


def files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_rival_processes_fill_a_cache_from_which_the_next_makes_nothing(empty_cache, expected):
    for process in [start(WORK) for _ in range(2)]:
        assert float(output(process)) == expected
    run(WORK)  # a rival may have left the checksum of a file that another then replaced
    before = [(path, path.stat().st_mtime_ns) for path in files(empty_cache)]
    assert float(run(FORBID_WORK + WORK)) == expected
    assert [(path, path.stat().st_mtime_ns) for path in files(empty_cache)] == before


@pytest.mark.slow
def test_a_killed_writer_and_damaged_files_leave_the_cache_usable(empty_cache, expected):
    die_before_renaming_machine_code = """
        import os, signal
        replace = os.replace
        def replace_or_die(source, target):
            if str(target).endswith(".nbc"):
                os.truncate(source, 100)
                os.kill(os.getpid(), signal.SIGKILL)
            replace(source, target)
        os.replace = replace_or_die
    """
    killed = start(die_before_renaming_machine_code + WORK)
    killed.communicate(timeout=300)
    assert killed.returncode < 0
    assert float(run(WORK)) == expected
    for number, path in enumerate(files(empty_cache)):
        data, middle = path.read_bytes(), path.stat().st_size // 2
        flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
        if path.name != "checksum" or number % 2:
            path.write_bytes([data[:middle], flipped, b""][number % 3])
    assert float(run(WORK)) == expected
    assert float(run(FORBID_WORK + WORK)) == expected


def test_a_cache_that_cannot_be_written_counts_as_absent(tmp_path, expected):
    (tmp_path / "file").touch()
    assert float(run(WORK, SYMGEO_CACHE_DIR=tmp_path / "file" / "cache")) == expected


def test_a_file_under_another_name_is_not_trusted(empty_cache):
    assert [cache.remember(key, key.upper) for key in "ab"] == ["A", "B"]
    first, second = files(empty_cache)
    first.write_bytes(second.read_bytes())
    assert [cache.remember(key, key.upper) for key in "ab"] == ["A", "B"]


def test_keys_cover_the_generator(empty_cache, monkeypatch):
    assert [cache.remember("key", value) for value in (int, str)] == [0, 0]
    monkeypatch.setattr(cache, "generator_version", lambda: "another")
    assert cache.remember("key", str) == ""


def test_nearly_equal_declarations_do_not_share_programs(empty_cache):
    u, v, a = sp.symbols("u v a", real=True)
    point = [2.0, 3.0]
    cases = [
        ((u, v), 1 + u**2, None, 5),
        ((v, u), 1 + u**2, None, 10),
        ((u, v), 1 + 1.0000000001 * u**2, None, 1 + 1.0000000001 * 4),
        ((u, v), 1 + a * u**2, {a: 2}, 9),
        ((u, v), 1 + a * u**2, {a: 3}, 13),
    ]
    for coords, entry, params, value in cases:
        metric = sg.Chart(coords, sp.diag(1, entry), params=params).metric(point)
        np.testing.assert_allclose(metric[1, 1], value, rtol=1e-13)


def test_machine_code_in_numbas_own_folder_is_checked(tmp_path):
    folders = {"SYMGEO_CACHE_DIR": tmp_path / "ours", "NUMBA_CACHE_DIR": tmp_path / "theirs"}
    damage_and_compile_again = """
        import os, pathlib
        from symgeo.backends.numba_backend import compile_kernel
        from tests.backend_cases import kernel, recurrence
        ours, theirs = (pathlib.Path(os.environ[f"{n}_CACHE_DIR"]) for n in ("SYMGEO", "NUMBA"))
        program = kernel(recurrence, "numpy").program
        compile_kernel(program, "key")
        for lose_the_checksum in (False, True):
            (code,) = theirs.rglob("*.nbc")
            code.write_bytes(code.read_bytes() + b"damage")  # Numba itself would load this
            if lose_the_checksum:
                next(ours.rglob("checksum")).unlink()
            print(compile_kernel(program, "key").cache_hits)
        print(compile_kernel(program, "key").cache_hits)
    """
    assert run(damage_and_compile_again, **folders).split() == ["0", "0", "1"]


def test_a_failed_rename_leaves_no_temporary_file(empty_cache):
    (empty_cache / "taken").mkdir()
    assert not cache.write(empty_cache / "taken", b"data")
    assert not files(empty_cache)


@pytest.mark.parametrize("cause", ["NUMBA_DISABLE_JIT", "NumPy 1.0 or less"])
def test_auto_works_where_numba_does_not(cause, tmp_path):
    (tmp_path / "numba.py").write_text(f"raise ImportError('Numba needs {cause}')")
    broken = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" if "NumPy" in cause else ""
    code = f"""
        {broken}
        import symgeo as sg
        from symgeo.backends.executable import Executable
        Executable.numpy_seconds_in_process = 100.0
        for backend in ("numpy", "auto", "numba"):
            try:
                paths = sg.simulate(sg.Sphere(2), [0, 0, 1], 1, 20_000, 50, rng=1, backend=backend)
                print(paths.end.sum())
            except sg.SymgeoError as error:
                print(error)
    """
    plain, automatic, refusal = run(code, NUMBA_DISABLE_JIT=int(not broken)).splitlines()
    assert float(automatic) == float(plain)
    assert cause in refusal
